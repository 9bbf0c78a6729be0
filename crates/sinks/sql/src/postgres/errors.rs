//! Tells a bad record from a sick database. [`classify`] is the one table from SQLSTATE to class.

use offtake_core::text::printable;
use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};

use crate::database::{Attribution, DataError, VALUE_MARKS};

/// A detail can quote a whole row.
const MAX_DETAIL_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    BadRecord,
    /// The row's fault if it fails again after another has passed, and otherwise the database's.
    Doubtful,
    Wait,
    /// Like `Wait`, and a smaller batch may pass.
    TimedOut,
    /// The statement is wrong in itself. That stops the run if it is from the pipeline file. In a
    /// trigger or a view it can be mended under the running pipeline, and is waited for.
    WrongStatement,
    /// The server cannot do this at all, so waiting would never end.
    Lacking,
}

/// Where in the server an error arose, which its code does not always tell.
#[derive(Clone, Copy, Default)]
struct Origin<'a> {
    routine: &'a str,
    /// Whether COPY was reading a column's value.
    is_reading_value: bool,
    /// Whether it arose in a function or a trigger.
    is_nested: bool,
}

/// The routines that find a row, or an index entry for it, too large.
const ROW_LIMITS: [&str; 9] = [
    "RelationGetBufferForTuple",
    "index_form_tuple",
    "index_form_tuple_context",
    "_bt_check_third_page",
    "_bt_findinsertloc",
    "_hash_doinsert",
    "gistSplit",
    "GinFormTuple",
    "make_tsvector",
];

/// `None` for a code of no class that PostgreSQL defines.
fn classify(code: &str, origin: Origin<'_>) -> Option<ErrorClass> {
    use ErrorClass::*;
    Some(match (code.get(..2)?, code) {
        // A sequence that has run out fails every row alike.
        (_, "2200H") => Wait,
        ("22", _) if origin.routine == "nextval_internal" => Wait,
        // A policy of row-level security. Any other refusal of access is for all rows.
        (_, "42501") if origin.routine == "ExecWithCheckOptions" => BadRecord,
        (_, "42501") if origin.routine == "exec_stmt_raise" => Doubtful,
        (_, "42501" | "25006" | "25P03") => Wait,
        // Some types' input functions report bad text under these classes.
        ("0A" | "3F" | "42" | "54" | "XX", _) if origin.is_reading_value => BadRecord,
        // A plan that a function has kept, and that a change to a table has outdated.
        ("0A", _) if origin.routine == "RevalidateCachedQuery" => Wait,
        // A table that has got row-level security since it was looked up.
        ("0A", _) if origin.routine == "DoCopy" => Wait,
        ("0A", _) if origin.routine == "exec_stmt_raise" => WrongStatement,
        // 42M00 is Greenplum's own. Syntax that is refused outside any function is that of a later
        // version.
        ("0A", _) | (_, "42M00") => Lacking,
        // Syntax that it does not know, or a statement with too many columns.
        (_, "42601" | "54011") if !origin.is_nested => Lacking,
        (_, "54000") if ROW_LIMITS.contains(&origin.routine) => BadRecord,
        (_, "54000") if ["GetNewTransactionId", "GetNewMultiXactId"].contains(&origin.routine) => {
            Wait
        }
        (_, "57014" | "25P04") => TimedOut,
        // A deferred constraint; an extension's error without a code of its own.
        (_, "40002" | "XX000") => Doubtful,
        // XML queries, several rows for one, values, constraints, a view's check option, and
        // PL/pgSQL's RAISE.
        ("10" | "21" | "22" | "23" | "44" | "P0", _) => BadRecord,
        // What functions and triggers raise, and limits.
        ("00" | "01" | "02" | "09" | "20" | "27" | "2F" | "38" | "39" | "54", _) => Doubtful,
        ("25" | "3B" | "3F" | "42", _) => WrongStatement,
        // Connections, sessions and privileges.
        (
            "03" | "08" | "0B" | "0F" | "0L" | "0P" | "0Z" | "24" | "26" | "28" | "2B" | "2D"
            | "34" | "3D",
            _,
        ) => Wait,
        // Conflicts, resources, locks, operators, the system, foreign servers and damage.
        ("40" | "53" | "55" | "57" | "58" | "72" | "F0" | "HV" | "XX", _) => Wait,
        _ => return None,
    })
}

/// An error that is not the server's is one of the connection.
pub fn class_of(error: &Error) -> ErrorClass {
    let Some(error) = error.as_db_error() else {
        return ErrorClass::Wait;
    };
    let origin = Origin {
        routine: error.routine().unwrap_or_default(),
        is_reading_value: column_being_read(error).is_some(),
        is_nested: error.where_().is_some(),
    };
    // Greenplum reports some of its limits without a code.
    let is_limit = ["not supported", "could not devise a"]
        .iter()
        .any(|words| error.message().contains(words));
    if error.code() == &SqlState::INTERNAL_ERROR && is_limit && !origin.is_nested {
        return ErrorClass::Lacking;
    }
    classify(error.code().code(), origin).unwrap_or(ErrorClass::Doubtful)
}

fn clipped(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_DETAIL_BYTES);
    printable(&text[..end]) + if end < text.len() { "..." } else { "" }
}

pub fn describe(error: &Error) -> String {
    if let Some(error) = error.as_db_error() {
        return clipped(error.message())
            + &error
                .detail()
                .map(|detail| format!(" ({})", clipped(detail)))
                .unwrap_or_default();
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    });
    clipped(
        &causes
            .take(2)
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(": "),
    )
}

/// The remedy, if the server's message is about a missing privilege.
pub fn grant_for(message: &str) -> Option<&'static str> {
    if message.contains("session_replication_role") {
        return Some(
            "`replica_role` takes a superuser, or from PostgreSQL 15 on `GRANT SET ON PARAMETER \
             session_replication_role TO ...`",
        );
    }
    // Servers before PostgreSQL 11 say `relation`.
    let object = message.strip_prefix("permission denied for ")?;
    let table = (object.strip_prefix("table ")).or_else(|| object.strip_prefix("relation "))?;
    Some(if table.starts_with("offtake_") {
        "Run `GRANT SELECT, INSERT, UPDATE, DELETE ON ... TO ...` for each table named `offtake_*`"
    } else {
        "A load needs `GRANT INSERT` on its table, and upserts need `GRANT SELECT, UPDATE, DELETE` too"
    })
}

pub fn is_lock_timeout(error: &Error) -> bool {
    error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE)
}

/// The column whose value COPY was reading.
fn column_being_read(error: &DbError) -> Option<&str> {
    error.where_()?.lines().find_map(column_in_context)
}

/// From `COPY t, line 1, column c: "value"`. The server writes that in the language of
/// `lc_messages`, which only a superuser may set, so this goes by its shape.
fn column_in_context(line: &str) -> Option<&str> {
    let value_starts = VALUE_MARKS.iter().filter_map(|mark| line.find(mark));
    let place = line[..value_starts.min().unwrap_or(line.len())].trim_end();
    let (table, rest) = place.split_once([',', '、'])?;
    let (_, rest) = rest.split_once(|c: char| c.is_ascii_digit())?;
    let column = rest.split_once([',', '、'])?.1.trim_start();
    if table.starts_with("COPY ") || table.ends_with("のCOPY") {
        Some(column.split_once(' ')?.1)
    } else if table.ends_with(" 복사") {
        // Korean has the name first.
        Some(column.rsplit_once(' ')?.0)
    } else {
        None
    }
}

fn lacks_partition(error: &DbError) -> bool {
    match error.routine() {
        Some("ExecFindPartition") => error.code() == &SqlState::CHECK_VIOLATION,
        // PostgreSQL 10 and Greenplum 6 report it from several routines.
        _ => error.message().starts_with("no partition"),
    }
}

/// `None` unless the rows themselves may be at fault.
pub fn as_data_error(whole: &Error) -> Option<DataError> {
    let error = whole.as_db_error()?;
    let reading = column_being_read(error);
    let attribution = match (class_of(whole), error.code()) {
        (ErrorClass::BadRecord, &SqlState::FOREIGN_KEY_VIOLATION) => Attribution::RowUnlessEarly,
        (ErrorClass::BadRecord, &SqlState::NUMERIC_VALUE_OUT_OF_RANGE) if reading.is_none() => {
            Attribution::RowUnlessSequence
        }
        (ErrorClass::BadRecord, _) => Attribution::Row,
        (ErrorClass::Doubtful, _) => Attribution::RowIfOthersPass,
        (
            ErrorClass::Wait
            | ErrorClass::TimedOut
            | ErrorClass::WrongStatement
            | ErrorClass::Lacking,
            _,
        ) => return None,
    };
    Some(DataError {
        message: describe(whole),
        summary: DataError::summarize(error.message()),
        column: reading.or(error.column()).map(str::to_owned),
        lacks_partition: lacks_partition(error),
        attribution,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sqlstate_that_postgresql_lists_has_a_class() {
        let list = offtake_testkit::Postgres::shared_file("errcodes.txt");
        let lines = list
            .lines()
            .filter(|line| !line.starts_with('#') && !line.starts_with("Section:"));
        let codes: Vec<_> = lines
            .filter_map(|line| line.split_whitespace().next())
            .collect();
        assert!(codes.len() > 200);
        for code in codes {
            let class =
                classify(code, Origin::default()).unwrap_or_else(|| panic!("{code} has no class"));
            let is_about_values =
                ["10", "21", "22", "23", "44", "P0"].contains(&&code[..2]) && code != "2200H";
            assert_eq!(class == ErrorClass::BadRecord, is_about_values, "{code}");
        }
        assert_eq!(classify("U0001", Origin::default()), None);
    }

    #[test]
    fn a_statement_with_too_many_columns_is_not_tried_again() {
        assert_eq!(
            classify("54011", Origin::default()),
            Some(ErrorClass::Lacking)
        );
    }

    #[test]
    fn a_limit_is_the_rows_fault_only_where_the_row_is_too_large() {
        let of = |routine| {
            classify(
                "54000",
                Origin {
                    routine,
                    ..Origin::default()
                },
            )
            .unwrap()
        };
        assert_eq!(
            [
                "_bt_check_third_page",
                "GetNewMultiXactId",
                "GetNewTransactionId",
                "mdextend"
            ]
            .map(of),
            [
                ErrorClass::BadRecord,
                ErrorClass::Wait,
                ErrorClass::Wait,
                ErrorClass::Doubtful
            ]
        );
    }

    /// The lines are those of PostgreSQL 15's translations.
    #[test]
    fn the_column_that_copy_was_reading_is_found_in_any_language() {
        for line in [
            "COPY t2, line 17, column my c",
            "COPY t2, line 17, column my c: \"a, b: \"c\"",
            "COPY t2, Zeile 17, Spalte my c: »a, b«",
            "COPY t2, línea 17, columna my c: «a, b»",
            "COPY t2, ligne 17, colonne my c : « a, b »",
            "COPY t2, строка 17, столбец my c",
            "COPY t2, 行 17, 列 my c: \"a\"",
            "t2のCOPY、行 17、列 my c: \"a\"",
            "t2 복사, 17번째 줄, my c 열: \"a\"",
        ] {
            assert_eq!(column_in_context(line), Some("my c"), "{line}");
        }
        for line in [
            "COPY t, line 17",
            "COPY t, line 17: \"1, column c\"",
            "COPY t, Zeile 17: »1, Spalte c«",
            "SQL statement \"SELECT a, 1, b c\"",
        ] {
            assert_eq!(column_in_context(line), None, "{line}");
        }
        assert_eq!(DataError::summarize("ungültig: »geheim«"), "ungültig");
    }
}
