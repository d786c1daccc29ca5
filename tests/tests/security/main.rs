//! Both fetchers against a broker with a listener for each way of securing a connection.

mod broker;
mod cases;
mod certificates;
mod connections;
mod doctor;
mod services;
mod sessions;
mod tokens;
