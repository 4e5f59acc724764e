//! Compiles a Protobuf schema, from the job's file or from the registry.

use std::path::{Path, PathBuf};

use prost_reflect::prost::Message;
use prost_reflect::{DescriptorPool, FileDescriptor};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};
use protox::{Compiler, Error};

use crate::record::format::writer::Writer;
use crate::record::value::decode_base64;

const WRITER: &str = "writer.proto";

/// Every Confluent client has these, so a registry does not list them as references. Each has its package and body.
const BUILT_IN: &[(&str, &str, &str)] = &[
    (
        "confluent/meta.proto",
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    ("google/type/latlng.proto", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
];

/// Files by name.
struct Texts(Vec<(String, String)>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let (_, text) = self.0.iter().find(|(known, _)| known == name).ok_or_else(|| Error::file_not_found(name))?;
        // A registry that does not know `format=serialized` answers with the source.
        let Ok(mut descriptor) = decode_base64(text) else { return File::from_source(name, text) };
        // The last of a repeated field wins, so this renames it and keeps the options that only bytes can hold.
        name.to_owned().encode(&mut descriptor).map_err(Error::new)?;
        File::decode_file_descriptor_proto(&descriptor[..]).map_err(Error::new)
    }
}

fn compiler(first: Texts, folders: impl Iterator<Item = PathBuf>) -> Compiler {
    let built_in = BUILT_IN
        .iter()
        .map(|(name, package, body)| (name.to_string(), format!("syntax = \"proto3\"; package {package}; {body}")));
    let mut resolver = ChainFileResolver::new();
    resolver.add(first);
    folders.for_each(|folder| resolver.add(IncludeFileResolver::new(folder)));
    resolver.add(GoogleFileResolver::new());
    resolver.add(Texts(built_in.collect()));
    Compiler::with_file_resolver(resolver)
}

fn last_file(pool: &DescriptorPool) -> Result<FileDescriptor, String> {
    pool.files().last().filter(|file| file.messages().len() > 0).ok_or_else(|| "the file defines no message".into())
}

fn open(mut compiler: Compiler, path: &Path) -> Result<FileDescriptor, String> {
    let compiled = compiler.open_file(path).map_err(|error| match error.is_file_not_found() {
        true => format!("{error:?}; `protobuf.include-paths` lists folders for imports"),
        false => format!("{error:?}"),
    })?;
    last_file(&compiled.descriptor_pool())
}

pub fn load(path: &Path, includes: &[String]) -> Result<FileDescriptor, String> {
    if path.extension().is_some_and(|extension| extension == "proto") {
        let beside = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        return open(compiler(Texts(Vec::new()), includes.iter().map(Into::into).chain([beside.into()])), path);
    }
    let bytes = std::fs::read(path).map_err(|error| format!("can't read {}: {error}", path.display()))?;
    let pool = DescriptorPool::decode(&bytes[..]);
    last_file(&pool.map_err(|error| format!("neither a .proto nor a whole descriptor set: {error}"))?)
}

pub fn compile(writer: &Writer, includes: &[String]) -> Result<FileDescriptor, String> {
    let texts = [(WRITER.into(), writer.text.clone())].into_iter().chain(writer.references.iter().cloned());
    open(compiler(Texts(texts.collect()), includes.iter().map(Into::into)), Path::new(WRITER))
}
