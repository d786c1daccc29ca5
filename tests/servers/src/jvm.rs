//! What a JVM needs: its options, Kafka's jars and our own classes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::run;

pub(crate) const OPTIONS: [&str; 3] =
    ["-Xmx1g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"];
pub(crate) const QUICK_START: &str = "-XX:TieredStopAtLevel=1";

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// Fetches the jars into the build folder, unless they are there.
pub(crate) fn jars() -> PathBuf {
    let (pom, (folder, _lock)) = (Path::new(HERE).join("kafka/pom.xml"), locked_folder("kafka"));
    let (jars, fetched) = (folder.join("jars"), folder.join("fetched.xml"));
    if fs::read(&fetched).ok() != fs::read(&pom).ok() {
        _ = fs::remove_dir_all(&jars);
        let mut maven = Command::new("mvn");
        maven.args(["-B", "-q", "dependency:copy-dependencies", "-f"]).arg(&pom);
        run(maven.arg(format!("-DoutputDirectory={}", jars.display())));
        fs::copy(&pom, fetched).unwrap();
    }
    jars
}

/// Compiles the program in `java/` into the build folder, unless it is there.
pub(crate) fn classes() -> PathBuf {
    let jars = jars();
    let sources = ["Operator.java", "Sharer.java", "Witness.java"]
        .map(|name| Path::new(HERE).join("java").join(name));
    let text = sources.each_ref().map(|source| fs::read(source).unwrap()).concat();
    let (folder, _lock) = locked_folder("kafka");
    let classes = folder.join(format!("classes-{:08x}", crc32c::crc32c(&text)));
    if !classes.join("compiled").exists() {
        let mut javac = Command::new("javac");
        javac.args(["-Xlint:all", "-Werror", "-proc:none", "-cp"]).arg(jars.join("*"));
        run(javac.arg("-d").arg(&classes).args(sources));
        fs::write(classes.join("compiled"), "").unwrap();
    }
    classes
}

/// Makes `server.p12`, with the password `loopback`, and its certificate `ca.pem`.
pub(crate) fn make_certificate(folder: &Path) {
    let keytool = |arguments: &str| {
        let arguments =
            format!("{arguments} -alias server -keystore server.p12 -storepass loopback");
        run(Command::new("keytool").current_dir(folder).args(arguments.split(' ')));
    };
    keytool("-genkeypair -keyalg EC -dname CN=127.0.0.1 -ext san=ip:127.0.0.1");
    keytool("-exportcert -rfc -file ca.pem");
}

/// A build folder, which is this process's alone until the file is dropped.
pub(crate) fn locked_folder(name: &str) -> (PathBuf, File) {
    let folder = Path::new(HERE).join("../../target").join(name);
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    (folder, lock)
}
