//! The OpenAPI document: `openapi.yaml`, and the schemas of the protobuf messages that it names.

use std::{collections::HashMap, sync::LazyLock};

use prost::Message;
use prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
    field_descriptor_proto::{Label, Type},
};
use serde_json::{Map, Value, json};
use tiltyard_domain::spec::{
    Sampling,
    sampling::{Parameter, Range},
};
use tiltyard_wire::{DESCRIPTORS, NULL_WHEN_ZERO};

const SCHEMAS: &str = "#/components/schemas/";
/// Field numbers of descriptor.proto, by which a comment names what it is about.
const MESSAGE_TYPE: i32 = 4;
const FIELD: i32 = 2;

pub(crate) static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut document: Value =
        serde_saphyr::from_str(include_str!("../openapi.yaml")).expect("a test reads it");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    let files = FileDescriptorSet::decode(DESCRIPTORS).expect("the build wrote it").file;
    let messages: HashMap<_, _> = files.iter().flat_map(schemas).collect();

    let mut wanted = references(&document);
    while let Some(name) = wanted.pop() {
        let known = &mut document["components"]["schemas"];
        if let Some(schema) = messages.get(&name).filter(|_| known.get(&name).is_none()) {
            wanted.extend(references(schema));
            known[name] = schema.clone();
        }
    }
    for parameter in Sampling::PARAMETERS {
        let (name, schemas) = (parameter.name, &mut document["components"]["schemas"]);
        let in_a_spec = parameter_schema(parameter);
        // A request may also have a top_p of 0, so the ranges of a spec do not hold there.
        schemas["CompletionOptions"]["properties"][name] =
            json!({"type": in_a_spec["type"], "description": parameter.help});
        schemas["tiltyard.events.v1.GenerationParams"]["properties"][name] =
            json!({"anyOf": [in_a_spec, {"type": "null"}], "description": parameter.help});
    }
    document
});

fn parameter_schema(parameter: &Parameter) -> Value {
    match parameter.range {
        Range::Between(least, most) => json!({"type": "number", "minimum": least, "maximum": most}),
        Range::Factor(most) => json!({"type": "number", "exclusiveMinimum": 0, "maximum": most}),
        Range::Count => json!({"type": "integer", "minimum": -1}),
    }
}

fn references(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => Vec::from_iter(text.strip_prefix(SCHEMAS).map(str::to_owned)),
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(fields) => fields.values().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

/// Each of the file's messages, by its full name, as `tiltyard_wire` serializes it.
fn schemas(file: &FileDescriptorProto) -> impl Iterator<Item = (String, Value)> {
    let describe = |mut schema: Value, path: &[i32]| {
        let mut places = file.source_code_info.iter().flat_map(|info| &info.location);
        let comment = places
            .find(|place| place.path == path)
            .and_then(|place| place.leading_comments.as_ref());
        if let Some(comment) = comment {
            schema["description"] = Vec::from_iter(comment.split_whitespace()).join(" ").into();
        }
        schema
    };
    (0..).zip(&file.message_type).map(move |(at, message)| {
        let name = format!("{}.{}", file.package(), message.name());
        let fields = (0..).zip(&message.field).map(|(index, field)| {
            let path = [MESSAGE_TYPE, at, FIELD, index];
            (field.name().to_owned(), describe(field_schema(&name, message, field), &path))
        });
        let schema = json!({"type": "object", "properties": Map::from_iter(fields)});
        (name, describe(schema, &[MESSAGE_TYPE, at]))
    })
}

fn field_schema(full_name: &str, message: &DescriptorProto, field: &FieldDescriptorProto) -> Value {
    let is_its_entry = |nested: &&DescriptorProto| {
        field.type_name().ends_with(&format!(".{}.{}", message.name(), nested.name()))
    };
    if let Some([_, value]) =
        message.nested_type.iter().find(is_its_entry).map(|entry| &entry.field[..])
    {
        return json!({"type": "object", "additionalProperties": value_schema(value)});
    }
    if field.label() == Label::Repeated {
        json!({"type": "array", "items": value_schema(field)})
    } else if field.proto3_optional()
        || field.r#type() == Type::Message
        || NULL_WHEN_ZERO.contains(&&*format!("{full_name}.{}", field.name()))
    {
        json!({"anyOf": [value_schema(field), {"type": "null"}]})
    } else {
        value_schema(field)
    }
}

fn value_schema(field: &FieldDescriptorProto) -> Value {
    match (field.r#type(), field.type_name().trim_start_matches('.')) {
        (_, "google.protobuf.Timestamp") => json!({"type": "string", "format": "date-time"}),
        (_, "tiltyard.events.v1.StoppingWords") => {
            json!({"type": "array", "items": {"type": "string"}})
        }
        (Type::Message, name) => json!({"$ref": format!("{SCHEMAS}{name}")}),
        (Type::String | Type::Enum, _) => json!({"type": "string"}),
        (Type::Bool, _) => json!({"type": "boolean"}),
        (Type::Double | Type::Float, _) => json!({"type": "number"}),
        _ => json!({"type": "integer"}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_route_is_described_and_every_schema_is_there() {
        for (path, _) in crate::api::routes() {
            let is_described = |path: &str| DOCUMENT["paths"].get(path).is_some();
            assert!(is_described(path) || is_described(&format!("{path}/")), "{path}");
        }
        for name in references(&DOCUMENT) {
            assert!(DOCUMENT["components"]["schemas"].get(&name).is_some(), "{name}");
        }
    }
}
