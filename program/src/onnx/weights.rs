//! Reads a file's large weights straight into their tensors, so that the file is never held in memory beside them.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use prost::bytes::Bytes;
use prost::encoding::encode_varint;
use rustc_hash::FxHashMap;

use super::schema::{self, Model};
use super::tensors;
use crate::tensor::Tensor;

/// The fields that lead from a model to its graph, to a weight and to the weight's bytes.
const PATH_TO_BYTES: [u64; 3] = [7, 5, 9];
/// A shorter field is decoded with the rest of the model.
const LEAST_BYTES: u64 = 1 << 14;

/// The weights that were read ahead of import, by their position among the graph's initializers.
pub(super) type Weights = FxHashMap<usize, Tensor>;

/// Where a weight's bytes lie in the file.
struct Extent {
    weight: usize,
    offset: u64,
    len: u64,
}

/// A pass over a file's protobuf fields that steps over the large weights.
pub(super) struct Skim {
    reader: BufReader<File>,
    position: u64,
    weights_seen: usize,
    skipped: Vec<Extent>,
}

struct Shared(Tensor);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Skim {
    /// The first `len` bytes of the file as a model without its large weights.
    pub fn read(file: File, len: u64) -> io::Result<(Self, Vec<u8>)> {
        let mut skim = Self {
            reader: BufReader::new(file),
            position: 0,
            weights_seen: 0,
            skipped: Vec::new(),
        };
        let rest = skim.message(len, &PATH_TO_BYTES)?;
        Ok((skim, rest))
    }

    /// Gives the decoded model its weights' bytes back.
    pub fn complete(self, model: &mut Model) -> io::Result<Weights> {
        let (mut file, mut weights) = (self.reader.into_inner(), Weights::default());
        for Extent { weight, offset, len } in self.skipped {
            let stored = model
                .graph
                .as_mut()
                .and_then(|graph| graph.initializers.get_mut(weight));
            let stored: &mut schema::Tensor = stored.ok_or(io::ErrorKind::InvalidData)?;
            file.seek(SeekFrom::Start(offset))?;
            stored.raw = match tensors::read(stored, &mut file, len) {
                Ok(tensor) => Bytes::from_owner(Shared(weights.entry(weight).or_insert(tensor).clone())),
                // Import will say what is wrong with it.
                Err(_) => {
                    let mut bytes = Vec::new();
                    file.seek(SeekFrom::Start(offset))?;
                    (&mut file).take(len).read_to_end(&mut bytes)?;
                    bytes.into()
                }
            };
        }
        Ok(weights)
    }

    /// Copies the message that ends at `end`, less the large fields that `path` leads to.
    fn message(&mut self, end: u64, path: &[u64]) -> io::Result<Vec<u8>> {
        let mut copy = Vec::new();
        while self.position < end {
            let key = self.varint()?;
            let mut payload = Vec::new();
            match key & 7 {
                0 => encode_varint(self.varint()?, &mut payload),
                1 => payload = self.bytes(8)?,
                5 => payload = self.bytes(4)?,
                2 => {
                    let len = Some(self.varint()?).filter(|&len| len <= end.saturating_sub(self.position));
                    let len = len.ok_or(io::ErrorKind::UnexpectedEof)?;
                    payload = if key >> 3 == path[0] {
                        self.field_on_path(len, &path[1..])?
                    } else {
                        self.bytes(len)?
                    };
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
            encode_varint(key, &mut copy);
            if key & 7 == 2 {
                encode_varint(payload.len() as u64, &mut copy);
            }
            copy.append(&mut payload);
        }
        if self.position == end {
            Ok(copy)
        } else {
            Err(io::ErrorKind::InvalidData.into())
        }
    }

    fn field_on_path(&mut self, len: u64, rest: &[u64]) -> io::Result<Vec<u8>> {
        self.weights_seen += usize::from(rest.len() == 1);
        if !rest.is_empty() {
            return self.message(self.position + len, rest);
        }
        if len < LEAST_BYTES {
            return self.bytes(len);
        }
        self.skipped.push(Extent {
            weight: self.weights_seen - 1,
            offset: self.position,
            len,
        });
        self.position += len;
        self.reader.seek_relative(len as i64).map(|()| Vec::new())
    }

    fn bytes(&mut self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.position += len;
        self.reader.read_exact(&mut bytes).map(|()| bytes)
    }

    fn varint(&mut self) -> io::Result<u64> {
        let (mut number, mut byte) = (0, [0]);
        for shift in (0..u64::BITS).step_by(7) {
            self.reader.read_exact(&mut byte)?;
            self.position += 1;
            number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(number);
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }
}
