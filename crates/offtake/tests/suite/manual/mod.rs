//! Keeps the manual and the JSON Schema true: each key, command and flag is there, each example
//! runs, and each quoted message is the product's.

mod coverage;
mod examples;
mod kubernetes;
mod links;
mod pages;
mod recipes;
mod systemd;
mod troubleshooting;
mod tutorial;
mod walkthrough;
