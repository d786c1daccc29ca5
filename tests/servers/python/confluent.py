"""Writes and reads one order in Avro, Protobuf and JSON, with Confluent's own serializers.

URL write TOPIC              prints the three values in hexadecimal
URL read TOPIC A B C         prints what these three values hold, as JSON
"""

import json
import sys
from typing import Any

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import (
    ProtobufDeserializer,
    ProtobufSerializer,
)
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    text_format,
)

ORDER = {"id": 7, "price": {"cents": 250}}
MONEY = {"type": "record", "name": "Money", "namespace": "shop", "fields": [{"name": "cents", "type": "int"}]}
# An earlier version than the reader's: `id` has another name, and numbers have other types.
AVRO = {
    "type": "record",
    "name": "Order",
    "namespace": "shop",
    "fields": [
        {"name": "number", "type": "int"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "price", "type": "shop.Money"},
        {"name": "obsolete", "type": "string"},
    ],
}
PROTO = """
    name: "shop.proto" package: "shop" syntax: "proto3"
    message_type { name: "Money" field { name: "cents" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL } }
    message_type {
        name: "Basket"
        nested_type {
            name: "Order"
            field { name: "id" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL }
            field { name: "price" number: 2 type: TYPE_MESSAGE type_name: ".shop.Money" label: LABEL_OPTIONAL }
        }
    }
"""
JSON = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Order", "type": "object"}
KINDS = ["avro", "proto", "json"]
# The registry lacks the API for the newer default.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def order_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Basket.Order"))


def write(client: SchemaRegistryClient, topic: str) -> list[Any]:
    client.register_schema("money", Schema(json.dumps(MONEY), "AVRO"))
    avro = Schema(json.dumps(AVRO), "AVRO", [SchemaReference("shop.Money", "money", 1)])
    message = order_class()
    pairs: list[tuple[Any, Any]] = [
        (AvroSerializer(client, avro, conf=BY_TOPIC), {"number": 7, "at": 1000, "price": ORDER["price"], "obsolete": ""}),
        (ProtobufSerializer(message, client, conf=BY_TOPIC), message(**ORDER)),
        (JSONSerializer(json.dumps(JSON), client, conf=BY_TOPIC), ORDER),
    ]
    return [pack(value, context(topic, kind)).hex() for kind, (pack, value) in zip(KINDS, pairs)]


def read(client: SchemaRegistryClient, topic: str, values: list[str]) -> list[Any]:
    readers: list[Any] = [
        AvroDeserializer(client, conf=BY_TOPIC),
        ProtobufDeserializer(order_class(), conf=BY_TOPIC),
        JSONDeserializer(None, schema_registry_client=client, conf=BY_TOPIC),
    ]
    found = [unpack(bytes.fromhex(value), context(topic, kind)) for kind, unpack, value in zip(KINDS, readers, values)]
    found[1] = json_format.MessageToDict(found[1])
    return [json.dumps(value, sort_keys=True) for value in found]


def context(topic: str, kind: str) -> SerializationContext:
    return SerializationContext(f"{topic}.{kind}", MessageField.VALUE)


def main(url: str, command: str, topic: str, *values: str) -> None:
    client = SchemaRegistryClient({"url": url})
    lines = write(client, topic) if command == "write" else read(client, topic, list(values))
    print("\n".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
