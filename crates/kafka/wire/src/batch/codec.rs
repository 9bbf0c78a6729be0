//! Compressing a batch's records, and decompressing them within a fixed limit.

use std::borrow::Cow;
use std::io::{self, BufRead, Cursor, Read, Write};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::error::BatchError;

/// The most that one batch may decompress to.
pub const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;

const TOO_LARGE: BatchError = BatchError::DecompressedTooLarge {
    limit: MAX_DECOMPRESSED_BYTES,
};
pub(super) const UNDECODABLE: BatchError =
    BatchError::Invalid("its records cannot be decompressed");
/// Java frames snappy blocks behind this and two version numbers; other clients send a bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// How hard to compress, on the scales of Kafka's settings. The lz4 encoder has only one level.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CompressionLevels {
    /// From 1 to 9, or -1 for the codec's default.
    pub gzip: i32,
    pub zstd: i32,
}

impl CompressionLevels {
    pub const DEFAULT: Self = Self {
        gzip: -1,
        zstd: zstd::DEFAULT_COMPRESSION_LEVEL,
    };
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn decompress(self, body: &[u8]) -> Result<Cow<'_, [u8]>, BatchError> {
        Ok(Cow::Owned(match self {
            Self::None => return Ok(Cow::Borrowed(body)),
            Self::Snappy => decompress_snappy(body)?,
            _ => read_bounded(self.decoder(body)?)?,
        }))
    }

    /// Decompresses as it is read. Snappy has no such form, and is decompressed at once. `body` is
    /// all in memory.
    pub(super) fn decoder<'a>(
        self,
        mut body: impl BufRead + Send + 'a,
    ) -> Result<Box<dyn Read + Send + 'a>, BatchError> {
        Ok(match self {
            Self::None => Box::new(body),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            Self::Snappy => {
                let whole = body.fill_buf().map_err(|_| UNDECODABLE)?;
                Box::new(Cursor::new(decompress_snappy(whole)?))
            }
            Self::Lz4 => Box::new(FrameDecoder::new(body)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(body).map_err(|_| UNDECODABLE)?),
        })
    }

    pub fn compress(
        self,
        plain: Vec<u8>,
        levels: CompressionLevels,
    ) -> Result<Vec<u8>, BatchError> {
        self.try_compress(plain, levels)
            .map_err(|_| BatchError::Invalid("its records cannot be compressed"))
    }

    fn try_compress(self, plain: Vec<u8>, levels: CompressionLevels) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain),
            Self::Gzip => {
                let level = u32::try_from(levels.gzip)
                    .map_or_else(|_| Default::default(), flate2::Compression::new);
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(&plain)?;
                encoder.finish()
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(&plain)?),
            Self::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(&plain)?;
                Ok(encoder.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(&plain, levels.zstd),
        }
    }
}

fn read_bounded(decoder: impl Read) -> Result<Vec<u8>, BatchError> {
    let mut plain = Vec::new();
    let mut bounded = decoder.take(MAX_DECOMPRESSED_BYTES as u64 + 1);
    bounded.read_to_end(&mut plain).map_err(|_| UNDECODABLE)?;
    if plain.len() > MAX_DECOMPRESSED_BYTES {
        Err(TOO_LARGE)
    } else {
        Ok(plain)
    }
}

fn decompress_snappy(body: &[u8]) -> Result<Vec<u8>, BatchError> {
    let mut plain = Vec::new();
    let Some(framed) = body.strip_prefix(XERIAL_MAGIC) else {
        decompress_snappy_block(body, &mut plain)?;
        return Ok(plain);
    };
    let mut blocks = framed.get(8..).ok_or(UNDECODABLE)?;
    while !blocks.is_empty() {
        let (length, mut rest) = blocks.split_first_chunk().ok_or(UNDECODABLE)?;
        let block = rest
            .split_off(..u32::from_be_bytes(*length) as usize)
            .ok_or(UNDECODABLE)?;
        decompress_snappy_block(block, &mut plain)?;
        blocks = rest;
    }
    Ok(plain)
}

fn decompress_snappy_block(block: &[u8], plain: &mut Vec<u8>) -> Result<(), BatchError> {
    let start = plain.len();
    let declared = snap::raw::decompress_len(block).map_err(|_| UNDECODABLE)?;
    if declared > MAX_DECOMPRESSED_BYTES - start {
        return Err(TOO_LARGE);
    }
    // Snappy's densest element turns 3 bytes into 64, so a larger claim is false.
    if declared / 22 > block.len() {
        return Err(UNDECODABLE);
    }
    plain.resize(start + declared, 0);
    snap::raw::Decoder::new()
        .decompress(block, &mut plain[start..])
        .map_err(|_| UNDECODABLE)?;
    Ok(())
}
