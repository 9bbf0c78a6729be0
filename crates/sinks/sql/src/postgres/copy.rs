//! Sends rows with COPY. One may stay open for the rows that follow, which saves its round trips.

use std::cell::Cell;
use std::collections::HashMap;
use std::pin::Pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::{Client, CopyInSink, Error, Statement};

use crate::column::Absent;
use crate::encoding::copy_binary::{HEADER, TRAILER};
use crate::table::{RowEncoding, RowRef, Table};

/// The server reads a whole message before it works on any of it.
const MESSAGE_BYTES: usize = 64 << 10;

/// Dropping it fails the COPY that is open, and with it the transaction.
#[derive(Default)]
pub struct Copier {
    open: Option<OpenCopy>,
    /// By their text. They are closed within the transaction.
    prepared: HashMap<String, Statement>,
}

struct OpenCopy {
    statement: String,
    is_binary: bool,
    sink: Pin<Box<CopyInSink<Bytes>>>,
}

fn statement(table: &Table, omitted: &[usize]) -> String {
    let format = if table.encoding == RowEncoding::BinaryCopy {
        " WITH (FORMAT binary)"
    } else {
        ""
    };
    format!(
        "COPY {} ({}) FROM STDIN{format}",
        table.name.sql(),
        table.column_list(omitted).join(", ")
    )
}

impl Copier {
    /// COPY has no default per row, so each run of rows that omits other columns gets its own. The
    /// last one stays open, and what it refuses shows only when it ends. `sent` counts the messages
    /// that the connection takes.
    pub async fn add(
        &mut self,
        client: &Client,
        table: &Table,
        rows: &[RowRef<'_>],
        sent: &Cell<u64>,
    ) -> Result<(), Error> {
        for (omitted, run) in Table::runs(rows) {
            if omitted.len() == table.columns.len() {
                self.end_copy().await?;
                let insert = format!("INSERT INTO {} DEFAULT VALUES;", table.name.sql());
                client.batch_execute(&insert.repeat(run.len())).await?;
                continue;
            }
            let copy = self.open(client, table, omitted).await?;
            for mut piece in Table::pieces(run) {
                while !piece.is_empty() {
                    let message = piece.split_to(piece.len().min(MESSAGE_BYTES));
                    copy.sink.feed(message).await?;
                    sent.update(|count| count + 1);
                }
            }
        }
        Ok(())
    }

    /// Opens a COPY that gets no rows. The user may not be allowed to fill a column with a default.
    pub async fn add_nothing(&mut self, client: &Client, table: &Table) -> Result<(), Error> {
        let has_default = |&index: &usize| matches!(table.columns[index].absent, Absent::Omit);
        let omitted: Vec<_> = (0..table.columns.len()).filter(has_default).collect();
        let omitted = &omitted[..omitted.len().min(table.columns.len().saturating_sub(1))];
        self.open(client, table, omitted).await.map(drop)
    }

    async fn open(
        &mut self,
        client: &Client,
        table: &Table,
        omitted: &[usize],
    ) -> Result<&mut OpenCopy, Error> {
        let statement = statement(table, omitted);
        if let Some(same) = self.open.take_if(|open| open.statement == statement) {
            return Ok(self.open.insert(same));
        }
        self.end_copy().await?;
        if !self.prepared.contains_key(&statement) {
            let prepared = client.prepare(&statement).await?;
            self.prepared.insert(statement.clone(), prepared);
        }
        let mut sink = Box::pin(client.copy_in(&self.prepared[&statement]).await?);
        let is_binary = table.encoding == RowEncoding::BinaryCopy;
        if is_binary {
            sink.feed(Bytes::from_static(HEADER)).await?;
        }
        Ok(self.open.insert(OpenCopy {
            statement,
            is_binary,
            sink,
        }))
    }

    async fn end_copy(&mut self) -> Result<(), Error> {
        let Some(mut open) = self.open.take() else {
            return Ok(());
        };
        if open.is_binary {
            open.sink.feed(Bytes::from_static(TRAILER)).await?;
        }
        open.sink.as_mut().finish().await.map(drop)
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_none()
    }

    pub async fn finish(mut self) -> Result<(), Error> {
        self.end_copy().await
    }
}
