//! The connections to one database, which the pipelines of a process share. Each is lent for one
//! transaction, to whoever has waited longest.
//!
//! A few connections serve any number of pipelines. More are made only while those are held up, as
//! by a lock, so that the pipelines behind them can go on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use offtake_core::Secret;
use parking_lot::{Condvar, Mutex};

const USUAL_CONNECTIONS: usize = 12;
/// PostgreSQL takes 100 by default.
pub const MAX_CONNECTIONS: usize = 64;
/// A loan that is older than this does not count among the usual ones.
const LONG_LOAN: Duration = Duration::from_secs(1);
/// If no connection has come back for this long, one more is made.
const STANDSTILL: Duration = Duration::from_millis(200);
const MAX_WAIT: Duration = Duration::from_secs(10);
const KEEP_SPARE: Duration = Duration::from_secs(10);

pub struct Pool<C> {
    state: Mutex<PoolState<C>>,
}

struct PoolState<C> {
    /// Each with the time at which it came back. The latest is last.
    unused: Vec<(C, Instant)>,
    /// By number, when each began.
    loans: BTreeMap<u64, Instant>,
    next_loan: u64,
    /// Those that wait, each with what wakes it.
    line: VecDeque<Arc<Condvar>>,
    /// When a loan last began or ended.
    moved_at: Instant,
}

/// The right to one connection. Dropping it says that the connection is closed.
pub struct Loan<C> {
    pool: Arc<Pool<C>>,
    number: u64,
}

/// The pools of a process, by connection string.
pub struct Pools<C>(Mutex<Vec<(Secret, Weak<Pool<C>>)>>);

impl<C> Pools<C> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// It closes its connections when its last user has gone.
    pub fn of(&self, url: &str) -> Arc<Pool<C>> {
        let mut pools = self.0.lock();
        pools.retain(|(_, pool)| pool.strong_count() > 0);
        let mut same = pools.iter().filter(|(known, _)| known.0 == url);
        same.find_map(|(_, pool)| pool.upgrade())
            .unwrap_or_else(|| {
                let state = Mutex::new(PoolState {
                    unused: Vec::new(),
                    loans: BTreeMap::new(),
                    next_loan: 0,
                    line: VecDeque::new(),
                    moved_at: Instant::now(),
                });
                let pool = Arc::new(Pool { state });
                pools.push((Secret(url.to_owned()), Arc::downgrade(&pool)));
                pool
            })
    }
}

impl<C> PoolState<C> {
    fn may_lend(&self) -> bool {
        let short_loans = self.loans.values().filter(|at| at.elapsed() < LONG_LOAN);
        let may_grow =
            short_loans.count() < USUAL_CONNECTIONS || self.moved_at.elapsed() >= STANDSTILL;
        !self.unused.is_empty() || (may_grow && self.loans.len() < MAX_CONNECTIONS)
    }

    fn lend(&mut self, pool: &Arc<Pool<C>>) -> (Loan<C>, Option<C>) {
        self.next_loan += 1;
        self.moved_at = Instant::now();
        self.loans.insert(self.next_loan, self.moved_at);
        let loan = Loan {
            pool: pool.clone(),
            number: self.next_loan,
        };
        let connection = self.unused.pop().map(|(connection, _)| connection);
        self.unused.retain(|(_, at)| at.elapsed() < KEEP_SPARE);
        (loan, connection)
    }

    fn wake_first(&self) {
        if let Some(first) = self.line.front() {
            first.notify_one();
        }
    }
}

impl<C> Pool<C> {
    /// Waits for its turn. The loan comes without a connection if the caller is to make one. `None`
    /// if all stay in use for a long time.
    pub fn borrow(self: &Arc<Self>) -> Option<(Loan<C>, Option<C>)> {
        let (own, began) = (Arc::new(Condvar::new()), Instant::now());
        let mut state = self.state.lock();
        state.line.push_back(own.clone());
        let lent = loop {
            let is_first = state.line.front().is_some_and(|it| Arc::ptr_eq(it, &own));
            if is_first && state.may_lend() {
                break Some(state.lend(self));
            }
            if began.elapsed() >= MAX_WAIT && state.loans.len() >= MAX_CONNECTIONS {
                break None;
            }
            own.wait_for(&mut state, if is_first { STANDSTILL / 4 } else { MAX_WAIT });
        };
        state.line.retain(|it| !Arc::ptr_eq(it, &own));
        state.wake_first();
        lent
    }

    /// As [`Self::borrow`], for a connection that is nice to have. `None` unless most of the usual
    /// ones are free.
    pub fn borrow_spare(self: &Arc<Self>) -> Option<(Loan<C>, Option<C>)> {
        let mut state = self.state.lock();
        let has_room = state.line.is_empty() && state.loans.len() < USUAL_CONNECTIONS / 2;
        has_room.then(|| state.lend(self))
    }

    /// Whether a long transaction would keep others waiting.
    pub fn is_busy(&self) -> bool {
        let state = self.state.lock();
        !state.line.is_empty() || state.loans.len() >= USUAL_CONNECTIONS
    }

    /// For when one connection has broken, since the others most likely have too.
    pub fn close_unused(&self) {
        self.state.lock().unused.clear();
    }
}

impl<C> Loan<C> {
    /// The connection must be outside any transaction.
    pub fn give_back(self, connection: C) {
        let mut state = self.pool.state.lock();
        state.loans.remove(&self.number);
        state.unused.push((connection, Instant::now()));
    }
}

impl<C> Drop for Loan<C> {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.loans.remove(&self.number);
        state.moved_at = Instant::now();
        state.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pipelines_that_take_turns_share_one_connection() {
        let pools = Pools::new();
        let (one, other, elsewhere) = (pools.of("a"), pools.of("a"), pools.of("b"));
        let (loan, connection) = one.borrow().unwrap();
        assert_eq!(connection, None);
        loan.give_back("made");
        assert_eq!(elsewhere.borrow().unwrap().1, None);
        assert_eq!(other.borrow().unwrap().1, Some("made"));
        assert_eq!(one.borrow().unwrap().1, None, "it was not given back");
    }

    #[test]
    fn loans_that_never_end_keep_nobody_from_a_connection() {
        let pool = Pools::<()>::new().of("a");
        let mut held = Vec::new();
        while let Some(spare) = pool.borrow_spare() {
            held.push(spare);
        }
        assert!(!pool.is_busy() && held.len() == USUAL_CONNECTIONS / 2);
        held.extend((0..USUAL_CONNECTIONS / 2 + 2).map(|_| pool.borrow().unwrap()));
        assert!(pool.is_busy());
    }
}
