//! Finding the files that `-f` names, and reading them as text.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use laneway_api::{is_default, operations::LARGEST_SPECIFICATION, policy::Place, problem::Problem};
use serde::{Deserialize, Serialize};

use super::attached::files_named_in;

const LARGEST_FILE: u64 = 16 << 20;
const MOST_FILES: usize = 10_000;
const DEEPEST_FOLDER: usize = 16;

/// A folder that holds this file is a state folder, and is not searched for manifests.
pub const STATE_MARKER: &str = "laneway.lock";

/// The text of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// Whether it is no manifest, but a file that a policy names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attached: bool,
    /// Whether it was found in a folder rather than named, and so may be another tool's file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub found: bool,
}

impl Source {
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, Problem> {
        // Without a byte order mark, UTF-16 shows by the zero in its first, ASCII, character.
        let (encoding, mark): (&Encoding, usize) = Encoding::for_bom(bytes).unwrap_or(match bytes {
            [0, 1..=127, ..] => (UTF_16BE, 0),
            [1..=127, 0, ..] => (UTF_16LE, 0),
            _ => (UTF_8, 0),
        });
        let (text, damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
        if damaged {
            let line = text.split('\u{fffd}').next().unwrap_or("").matches('\n').count() as u64 + 1;
            let message = format!("the text is not valid {}", encoding.name());
            return Err(Problem { line: Some(line), ..Problem::in_file(name, message, "save the file as UTF-8") });
        }
        // Joining files leaves their marks in the middle.
        Ok(Self { name: name.to_owned(), text: text.replace("\n\u{feff}", "\n"), ..Self::default() })
    }

    fn from_reader(name: &str, reader: io::Result<impl Read>) -> Result<Self, Problem> {
        Self::from_bytes(name, &read(name, reader, LARGEST_FILE)?)
    }
}

fn read(name: &str, reader: io::Result<impl Read>, largest: u64) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    reader.and_then(|reader| reader.take(largest + 1).read_to_end(&mut bytes)).map_err(|e| unreadable(name, &e))?;
    if bytes.len() as u64 > largest {
        let message = format!("the file is larger than {} MiB", largest >> 20);
        return Err(Problem::in_file(name, message, "split it into several files"));
    }
    Ok(bytes)
}

fn unreadable(name: &str, error: &io::Error) -> Problem {
    Problem::in_file(name, format!("it cannot be read: {error}"), "check the path and its permissions")
}

/// Reads files, the manifests below folders, standard input for `-`, and the files that their policies name.
pub fn gather(paths: &[PathBuf]) -> Result<Vec<Source>, Vec<Problem>> {
    let mut search = Search::default();
    for path in paths {
        if path.as_os_str() == "-" {
            search.keep(Source::from_reader("(standard input)", Ok(io::stdin())));
        } else {
            search.visit(path, 0);
        }
    }
    search.attach();
    if search.problems.is_empty() { Ok(search.sources) } else { Err(search.problems) }
}

/// Whether a file found in a folder is read. Editors' swap and backup files are not.
pub fn is_manifest(path: &Path) -> bool {
    let known = |extension: &str| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension));
    !is_hidden(path) && ["yaml", "yml", "json"].into_iter().any(known)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

#[derive(Default)]
struct Search {
    seen: BTreeSet<PathBuf>,
    sources: Vec<Source>,
    problems: Vec<Problem>,
}

impl Search {
    fn keep(&mut self, source: Result<Source, Problem>) {
        match source {
            Ok(source) => self.sources.push(source),
            Err(problem) => self.problems.push(problem),
        }
    }

    /// Reads the files that policies name. A missing one is left to its policy to report.
    fn attach(&mut self) {
        let named = BTreeSet::from_iter(self.sources.iter().flat_map(files_named_in));
        let real = BTreeSet::from_iter(named.iter().filter_map(|(path, _)| path.canonicalize().ok()));
        let is_attached =
            |name: &str| !real.is_empty() && Path::new(name).canonicalize().is_ok_and(|path| real.contains(&path));
        self.sources.retain(|source| !is_attached(&source.name));
        self.problems.retain(|problem| !problem.file.as_deref().is_some_and(is_attached));
        for (path, is_binary) in named.iter().filter(|(path, _)| path.is_file()) {
            let name = path.display().to_string();
            let source = read(&name, fs::File::open(path), LARGEST_SPECIFICATION as u64).and_then(|bytes| {
                let text = if *is_binary { Place::encoded(&bytes) } else { Source::from_bytes(&name, &bytes)?.text };
                Ok(Source { name, text, attached: true, found: false })
            });
            self.keep(source);
        }
    }

    fn visit(&mut self, path: &Path, depth: usize) {
        let name = path.display().to_string();
        if self.seen.len() > MOST_FILES || !self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned())) {
            return;
        }
        if self.seen.len() > MOST_FILES || depth > DEEPEST_FOLDER {
            let message = format!("there are more than {MOST_FILES} files, or {DEEPEST_FOLDER} levels of folders");
            return self.keep(Err(Problem::in_file(name, message, "name a smaller folder")));
        }
        if !path.is_dir() {
            let source = Source::from_reader(&name, fs::File::open(path));
            return self.keep(source.map(|source| Source { found: depth > 0, ..source }));
        }
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let entries: BTreeSet<PathBuf> = match entries {
            Ok(entries) => entries,
            Err(error) => return self.keep(Err(unreadable(&name, &error))),
        };
        for entry in entries {
            let wanted = if entry.is_dir() {
                !is_hidden(&entry) && !entry.join(STATE_MARKER).exists()
            } else {
                // A link that leads nowhere is reported; a pipe would never end.
                is_manifest(&entry) && (entry.is_file() || !entry.exists())
            };
            if wanted {
                self.visit(&entry, depth + 1);
            }
        }
    }
}
