//! What a database's error means. Codes decide, since a server's messages may be in any language.

use async_exec_runtime::__private::with_causes;
use sqlx::error::DatabaseError;

use crate::model::{ErrorKind, StoreError};

enum Meaning {
    Kind(ErrorKind),
    MissingTable,
    #[cfg(feature = "mysql")]
    MissingProcedure,
}

fn meaning(error: &dyn DatabaseError) -> Meaning {
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Meaning::Kind(match error.number() {
            1054 | 1146 => return Meaning::MissingTable,
            1305 if error.message().contains(".async_exec_enqueue") => {
                return Meaning::MissingProcedure;
            }
            1020 | 1213 => ErrorKind::LostRace,
            1205 => ErrorKind::LockTimeout,
            1153 => ErrorKind::TooLarge,
            // The codes mean too many connections, a shutdown, and a connection that was killed or timed out.
            1040 | 1053 | 1927 | 4031 => ErrorKind::Unreachable,
            _ => ErrorKind::Refused,
        });
    }
    let code = error.code().unwrap_or_default();
    #[cfg(feature = "sqlite")]
    if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
        // SQLite has one code for most errors, and speaks only English.
        let is_missing = ["no such table", "no such column", "no column named"];
        return match code.parse::<u32>().map(|extended| extended & 0xff) {
            Ok(5 | 6) => Meaning::Kind(ErrorKind::LockTimeout),
            _ if is_missing.iter().any(|words| error.message().contains(words)) => {
                Meaning::MissingTable
            }
            _ => Meaning::Kind(ErrorKind::Refused),
        };
    }
    Meaning::Kind(match &*code {
        "42P01" | "42703" | "42883" => return Meaning::MissingTable,
        "40001" | "40P01" => ErrorKind::LostRace,
        "55P03" => ErrorKind::LockTimeout,
        "25P03" | "53300" => ErrorKind::Unreachable,
        code if code.starts_with("08") || code.starts_with("57P") => ErrorKind::Unreachable,
        _ => ErrorKind::Refused,
    })
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let message = with_causes(&error, std::error::Error::source(&error));
        let explained = match error.as_database_error().map(meaning) {
            Some(Meaning::Kind(ErrorKind::LockTimeout)) => Self::locked(message),
            Some(Meaning::Kind(kind)) => Self::new(kind, message),
            Some(Meaning::MissingTable) => Self::new(
                ErrorKind::NoTables,
                format_args!(
                    "the store's tables are missing or out of date; call `Store::migrate` first ({message})"
                ),
            ),
            #[cfg(feature = "mysql")]
            Some(Meaning::MissingProcedure) => Self::refused(format_args!(
                "the store lacks its procedure, as after a dump without `--routines`; call \
                 `Store::migrate` ({message})"
            )),
            None => Self::new(ErrorKind::Unreachable, message),
        };
        explained.caused_by(error)
    }
}
