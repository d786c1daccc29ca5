//! One order, for Avro and JSON and for Protobuf.
#![expect(missing_docs, reason = "the names say all")]

use apache_avro::AvroSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, AvroSchema)]
#[avro(namespace = "shop")]
pub struct Order {
    #[serde(alias = "number")]
    pub id: i64,
    #[serde(default)]
    #[avro(default = "0")]
    pub at: i64,
    pub price: Money,
    #[avro(default = "null")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, AvroSchema)]
#[avro(namespace = "shop")]
pub struct Money {
    pub cents: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ProtoOrder {
    #[prost(int32, tag = "1")]
    pub id: i32,
    #[prost(message, optional, tag = "2")]
    pub price: Option<ProtoMoney>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ProtoMoney {
    #[prost(int32, tag = "1")]
    pub cents: i32,
}

impl dekaf::ProtoSchema for ProtoMoney {
    const NAME: &str = "shop.Money";
    const FILE: &str = r#"syntax = "proto3"; package shop; message Money { int32 cents = 1; }"#;
}

impl dekaf::ProtoSchema for ProtoOrder {
    const NAME: &str = "shop.Basket.Order";
    const FILE: &str = r#"
        syntax = "proto3";
        package shop;
        import "money.proto";
        message Basket {
            message Coupon {}
            message Order { int32 id = 1; Money price = 2; }
        }"#;
    const IMPORTS: &[(&str, &str)] = &[("money.proto", ProtoMoney::FILE)];
}
