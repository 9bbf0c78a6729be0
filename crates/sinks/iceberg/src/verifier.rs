//! Audits a table: it encodes the records again, and compares the rows with those of one snapshot.

use std::sync::Arc;

use iceberg::spec::{DataContentType, DataFileFormat};
use offtake_columnar::{expect_rows, find_rows};
use offtake_core::text::printable;
use offtake_core::{FatalError, Findings, Partition, Positions, set_key};
use offtake_engine::{ConnectorError, Encoder, Outcome, WriteRequest};
use offtake_lake::ClaimStore;
use offtake_sink::{AuditSupport, DigestStore, NewDigestStore, SinkContext, Verifier};

use crate::commit::manifests;
use crate::config::IcebergSettings;
use crate::encoder::{Binding, Encoded, IcebergEncoder, layout_of};
use crate::positions::TableStore;
use crate::table::Table;

pub struct IcebergVerifier {
    settings: Arc<IcebergSettings>,
    store: TableStore,
    table: Table,
    positions: Option<Positions>,
    files: Vec<String>,
    digests: Box<dyn DigestStore>,
}

pub fn support(
    settings: &Arc<IcebergSettings>,
    context: &SinkContext,
    new_digests: NewDigestStore,
) -> Outcome<AuditSupport> {
    let mut store = TableStore::new(settings, context)?;
    let loaded = store.load(&set_key(context.pipeline(), context.number))?;
    let Some(table) = loaded.version else {
        return Ok(AuditSupport::Unsupported("its table does not exist"));
    };
    let mut files = Vec::new();
    if let Some(snapshot) = table.metadata.current_snapshot() {
        for manifest in manifests::read_list(&mut store.storage, &table, snapshot)? {
            for live in manifests::read(&mut store.storage, &manifest)?.0 {
                if (live.file.content_type(), live.file.file_format())
                    != (DataContentType::Data, DataFileFormat::Parquet)
                {
                    return Ok(AuditSupport::Unsupported(
                        "its table has delete files or other files than Parquet, until those are compacted",
                    ));
                }
                files.push(live.file.file_path().to_owned());
            }
        }
    }
    Ok(AuditSupport::Supported(Box::new(IcebergVerifier {
        settings: settings.clone(),
        store,
        table,
        positions: loaded
            .claims
            .map(|claims| claims.checkpoint.positions)
            .filter(|it| !it.is_empty()),
        files,
        digests: new_digests()?,
    })))
}

impl Verifier for IcebergVerifier {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        let binding = Binding::new(
            &self.settings,
            &self.table,
            positions.keys().cloned().collect(),
        )?;
        Ok(Box::new(IcebergEncoder(binding)))
    }

    fn expect(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let parts = request.downcast::<Encoded>()?.parts;
        let mut unfit = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            unfit.extend(
                part.output
                    .as_ref()
                    .map_err(FatalError::clone)?
                    .without_columns(index),
            );
        }
        if !unfit.is_empty() {
            return Err(ConnectorError::BadRecords(unfit));
        }
        for part in parts {
            for (routed, (_, rows)) in part
                .output
                .iter()
                .flat_map(|it| it.routes.iter().map(move |route| (it, route)))
            {
                expect_rows((), &routed.rows, rows, part.batch, &mut *self.digests);
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> Option<&Positions> {
        self.positions.as_ref()
    }

    fn compare(&mut self, partitions: &[Partition], findings: &mut Findings) -> Outcome<u64> {
        let layout = layout_of(&self.settings, Some(&self.table))?;
        for address in &self.files {
            let unreadable = |why: String| {
                FatalError::failed(printable(&format!("cannot read {address}: {why}")))
            };
            let (bucket, key) = self.store.storage.locate(address)?;
            // Vended keys may have expired meanwhile, and loading the table renews them.
            let file = bucket
                .download(&key)
                .or_else(|_| self.store.table().and_then(|_| bucket.download(&key)))?;
            let file =
                file.ok_or_else(|| unreadable("the table lists it, and it is gone".into()))?;
            find_rows((), &layout.columns, file, &mut *self.digests)
                .map_err(|error| unreadable(error.to_string()))?;
        }
        self.digests.compare(partitions, findings)?;
        Ok(0)
    }
}
