/// What a cluster has beyond the usual.
#[derive(Default)]
pub struct Setup {
    /// Lines of a properties file.
    pub(crate) settings: String,
    /// Names, each with its security protocol.
    pub(crate) listeners: Vec<(String, String)>,
}

impl Setup {
    /// Sets a broker property. `{broker}` in its value stands for each broker's number.
    #[must_use]
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name}={value}\n");
        self
    }

    /// Adds a listener on loopback, with properties that hold for it alone.
    #[must_use]
    pub fn listener(mut self, name: &str, protocol: &str, properties: &[(&str, &str)]) -> Self {
        self.listeners.push((name.into(), protocol.into()));
        properties.iter().fold(self, |setup, (property, value)| {
            setup.set(&format!("listener.name.{}.{property}", name.to_lowercase()), value)
        })
    }
}
