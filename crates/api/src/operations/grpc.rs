//! The methods of gRPC services, from their source or from a descriptor set.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use prost_types::{FileDescriptorProto, FileDescriptorSet};
use protox_parse::ParseError;
use regex::Regex;

use super::{DEEPEST_SPECIFICATION, MOST_OPERATIONS, Operation, OperationPath, Template, too_many};
use crate::{
    bounds::on_large_stack,
    matching::Method,
    problem::{Invalid, refuse},
};

/// Imports are not followed: a method's path does not depend on its messages.
pub fn from_proto(source: &str) -> Result<Vec<Operation>, Invalid> {
    static EDITION: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"\bedition\s*=\s*["']\d+["']"#).ok());
    if depth(source) > DEEPEST_SPECIFICATION {
        return refuse(format!("it has more than {DEEPEST_SPECIFICATION} levels"), "nest less");
    }
    // The parser knows no editions, whose services are written as in proto3.
    let source = source.trim_start_matches('\u{feff}');
    let source = EDITION.as_ref().map_or(source.into(), |edition| edition.replace(source, r#"syntax = "proto3""#));
    let why = |error: ParseError| {
        let line = error.span().and_then(|span| source.get(..span.start)).map(|before| before.matches('\n').count());
        line.map_or(error.to_string(), |line| format!("{error} at line {}", line + 1))
    };
    let parsed = on_large_stack(|| protox_parse::parse("", &source).map_err(why));
    let file = parsed.unwrap_or(Err("the parser could not be run".to_owned())).map_err(|why| {
        Invalid::new(format!("it cannot be read as Protocol Buffers: {why}"), "correct it, or give a `descriptorSet`")
    })?;
    methods(&[file])
}

pub fn from_descriptor_set(base64: &str) -> Result<Vec<Operation>, Invalid> {
    let bytes = STANDARD.decode(String::from_iter(base64.split_whitespace())).ok();
    let set = bytes.and_then(|bytes| FileDescriptorSet::decode(&bytes[..]).ok()).ok_or_else(|| {
        Invalid::new(
            "it is not a descriptor set",
            "make one with `protoc --descriptor_set_out`, and inline it in base64",
        )
    })?;
    methods(&set.file)
}

fn methods(files: &[FileDescriptorProto]) -> Result<Vec<Operation>, Invalid> {
    let mut operations = Vec::new();
    for (file, service) in files.iter().flat_map(|file| file.service.iter().map(move |service| (file, service))) {
        let dot = if file.package().is_empty() { "" } else { "." };
        for method in &service.method {
            let name = format!("{}{dot}{}/{}", file.package(), service.name(), method.name());
            let path = OperationPath::Template(Template::exact(&format!("/{name}"))?);
            operations.push(Operation { name: name.try_into()?, method: Some(Method::Post), path });
            if operations.len() > MOST_OPERATIONS {
                return Err(too_many());
            }
        }
    }
    Ok(operations)
}

/// The parser recurses, with no bound of its own.
fn depth(source: &str) -> usize {
    static TOKEN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{}]"#).ok());
    let levels = TOKEN.iter().flat_map(|token| token.find_iter(source)).scan(0_usize, |level, token| {
        *level = (*level + usize::from(token.as_str() == "{")).saturating_sub(usize::from(token.as_str() == "}"));
        Some(*level)
    });
    levels.max().unwrap_or(0)
}
