//! Holds every sink to the contracts of `Sink` and `PositionStore`, on real servers and files.
