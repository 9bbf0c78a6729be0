//! Keys and tokens that are replaced under a running pipeline.

use offtake_testkit::Message;
use offtake_testkit::lake::SECRET_KEY;

use super::{Kind, Site};
use crate::rotation::{expect_discreet_end, replace, rotate_badly};

/// MinIO has one key, so a proxy begins the refusals, and MinIO itself refuses the wrong key.
#[test]
fn a_bucket_takes_a_rotated_key() {
    let site = Site::quick(Kind::Bucket, 1);
    site.edit(SECRET_KEY, "'${file:key}'");
    replace(&site, "key", SECRET_KEY);
    site.feed(5);
    let running = site.start();
    site.await_landed();
    site.store
        .handle(|_, _| Message::answer(403, "<Error><Code>InvalidAccessKeyId</Code></Error>"));
    site.feed(5);
    running.await_log("InvalidAccessKeyId");
    rotate_badly(&site, &running, "key", "s3cret-wrong", "InvalidAccessKeyId");
    site.store.mend();
    running.await_log("SignatureDoesNotMatch");
    replace(&site, "key", SECRET_KEY);
    site.await_landed();
    expect_discreet_end(running);
    site.expect_each_once();
}

#[test]
fn a_catalog_takes_a_rotated_token() {
    let site = Site::quick(Kind::Iceberg, 1);
    let url = format!("{}'", site.catalog.url);
    site.edit(&url, &format!("{url}, token: '${{file:token}}'"));
    let accept = |header: &'static str| {
        site.catalog.handle(move |request, server| {
            if request.header("authorization") == Some(header) {
                server.send(&request)
            } else {
                Message::answer(401, "{}")
            }
        })
    };
    accept("Bearer s3cret-1");
    replace(&site, "token", "s3cret-1");
    site.feed(5);
    let running = site.start();
    site.await_landed();
    accept("Bearer s3cret-2");
    site.feed(5);
    running.await_log("answers 401");
    rotate_badly(&site, &running, "token", "s3cret-wrong", "answers 401");
    replace(&site, "token", "s3cret-2");
    site.await_landed();
    expect_discreet_end(running);
    site.expect_each_once();
}
