//! The three parties to a file: who encodes it, what takes its bytes, and who names it.

use std::io::{self, Write};

use offtake_engine::Outcome;

/// Takes the bytes of one file, which no reader sees before a commit. Its errors are waited out.
pub trait Output: Write + Send {
    /// The bytes are durable when this returns.
    fn finish(self: Box<Self>) -> io::Result<Finished>;
}

/// A file that is whole.
pub struct Finished {
    /// Its place among the files that its [`Destination`] has created in this transaction.
    pub index: usize,
    pub bytes: u64,
    /// The ETags of its parts, if it is an upload that has yet to be completed.
    pub parts: Vec<String>,
}

/// Encodes rows as one file.
pub trait FileWriter: Send + Sized {
    /// What the files of one key share, such as their columns.
    type Format: Clone + Send + Sync;
    type Rows;
    /// What is known of a finished file's content.
    type Summary: Send;

    fn begin(format: &Self::Format, output: Box<dyn Output>) -> io::Result<Self>;

    /// Writes the rows from `start` on. If the file is then full, it returns the first row that it
    /// has not taken, which may be the end. An empty file takes at least one.
    fn write(
        &mut self,
        rows: &Self::Rows,
        start: usize,
        max_bytes: u64,
    ) -> io::Result<Option<usize>>;

    /// Passes on what it holds, if that takes more than `bytes`.
    fn limit_memory(&mut self, _bytes: usize) -> io::Result<()> {
        Ok(())
    }

    fn finish(self) -> io::Result<(Finished, Self::Summary)>;

    fn count(rows: &Self::Rows) -> usize;

    /// Appends what [`Self::unpack`] reads, in this process.
    fn pack(rows: &Self::Rows, out: &mut Vec<u8>) -> io::Result<()>;

    fn unpack(format: &Self::Format, bytes: Vec<u8>) -> io::Result<Self::Rows>;
}

/// Where the files of one transaction go. A key stands for a folder or a table's partition.
pub trait Destination<Key, Summary> {
    /// One new file for each key.
    fn create(&mut self, keys: &[&Key]) -> Outcome<Vec<Box<dyn Output>>>;

    /// Notes a file for the commit.
    fn keep(&mut self, file: Finished, summary: Summary) -> Outcome;
}
