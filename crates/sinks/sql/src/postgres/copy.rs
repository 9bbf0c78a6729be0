//! Sends rows with COPY.

use std::cell::Cell;
use std::collections::HashMap;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::{Client, Error, Statement};

use crate::encoding::copy_binary::{HEADER, TRAILER};
use crate::table::{RowEncoding, RowRef, Table};

/// The server reads a whole message before it works on any of it.
const MESSAGE_BYTES: usize = 64 << 10;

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

/// COPY has no default per row, so each run of rows that omits other columns gets its own. `sent`
/// counts the messages that the connection takes.
pub async fn rows(
    client: &Client,
    table: &Table,
    rows: &[RowRef<'_>],
    sent: &Cell<u64>,
) -> Result<(), Error> {
    // Closed on return, within the transaction.
    let mut prepared: HashMap<&[usize], Statement> = HashMap::new();
    for (omitted, run) in Table::runs(rows) {
        if omitted.len() == table.columns.len() {
            client
                .batch_execute(
                    &format!("INSERT INTO {} DEFAULT VALUES;", table.name.sql()).repeat(run.len()),
                )
                .await?;
            continue;
        }
        if !prepared.contains_key(omitted) {
            prepared.insert(omitted, client.prepare(&statement(table, omitted)).await?);
        }
        send(
            client,
            &prepared[omitted],
            table.encoding,
            Table::pieces(run),
            sent,
        )
        .await?;
    }
    Ok(())
}

pub async fn nothing(client: &Client, table: &Table) -> Result<(), Error> {
    send(
        client,
        &client.prepare(&statement(table, &[])).await?,
        table.encoding,
        std::iter::empty(),
        &Cell::default(),
    )
    .await
}

async fn send(
    client: &Client,
    statement: &Statement,
    encoding: RowEncoding,
    pieces: impl Iterator<Item = Bytes>,
    sent: &Cell<u64>,
) -> Result<(), Error> {
    let framing = |bytes| (encoding == RowEncoding::BinaryCopy).then(|| Bytes::from_static(bytes));
    let mut sink = std::pin::pin!(client.copy_in::<_, Bytes>(statement).await?);
    for mut piece in framing(HEADER)
        .into_iter()
        .chain(pieces)
        .chain(framing(TRAILER))
    {
        while !piece.is_empty() {
            sink.feed(piece.split_to(piece.len().min(MESSAGE_BYTES)))
                .await?;
            sent.update(|count| count + 1);
        }
    }
    sink.finish().await.map(drop)
}
