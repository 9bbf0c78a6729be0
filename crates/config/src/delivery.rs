//! The delivery mode, the position store and the group's role, which constrain each other.

use offtake_core::{Delivery, Keyword, Store, Strategy};
use offtake_sink::Capabilities;

use crate::item::Item;
use crate::key::Key;
use crate::plan::Sinks;
use crate::section::Section;
use crate::sinks::sinks_item;
use crate::source::SourceSection;
use crate::value_type::Words;

pub(crate) const DELIVERY: Key<Delivery> = Key::optional(
    "delivery",
    &Words(Delivery::KEYWORDS),
    "`exactly-once` where every sink offers it, else `at-least-once`",
    "Whether a crash may lose or repeat records. See [Delivery](delivery.md).",
);
pub(crate) const POSITIONS: Key<Store> = Key::optional(
    "positions",
    &Words(Store::KEYWORDS),
    "`sink` under exactly-once, else `broker` with a group, else `local`",
    "Where positions are saved. Only exactly-once keeps them in the sink, and `none` needs \
     `delivery: none`.",
);

pub(crate) struct RequestedDelivery<'a> {
    sinks_item: Option<&'a Item<'a>>,
    delivery: Option<(Delivery, &'a Item<'a>)>,
    store: Option<(Store, &'a Item<'a>)>,
}

impl<'a> RequestedDelivery<'a> {
    pub fn read(pipeline: &'a Section<'a>) -> Self {
        Self {
            sinks_item: sinks_item(pipeline),
            delivery: pipeline
                .get(&DELIVERY)
                .and_then(|item| Some((DELIVERY.read(item)?, item))),
            store: pipeline
                .get(&POSITIONS)
                .and_then(|item| Some((POSITIONS.read(item)?, item))),
        }
    }

    /// Also decides what the source does with its group.
    pub fn resolve(
        &self,
        pipeline: &str,
        source: &mut SourceSection<'_>,
        sinks: &Sinks,
    ) -> (Delivery, Store) {
        let Capabilities {
            keeps_positions,
            shares_positions,
            may_repeat,
            ..
        } = sinks.capabilities();
        let delivery = match self.delivery {
            Some((Delivery::ExactlyOnce, item)) if !keeps_positions => {
                item.error(
                    "a sink that keeps no positions, such as stdout or an appended file, cannot \
                     deliver exactly once, since what it was given cannot be taken back",
                    "use `at-least-once`, or a file sink with `roll`",
                );
                Delivery::AtLeastOnce
            }
            Some((Delivery::AtMostOnce, item)) if sinks.all().len() > 1 => {
                item.error(
                    "several sinks cannot deliver at most once, since one may have to be tried \
                     again after another has written",
                    "give each a pipeline of its own",
                );
                Delivery::AtMostOnce
            }
            Some((delivery, _)) => delivery,
            None if keeps_positions => Delivery::ExactlyOnce,
            None => Delivery::AtLeastOnce,
        };
        if may_repeat
            && matches!(delivery, Delivery::ExactlyOnce | Delivery::AtMostOnce)
            && let Some(item) = self.sinks_item
        {
            item.error(
                format!(
                    "without idempotence a retry may repeat records, which rules out {delivery} \
                     delivery"
                ),
                "set `delivery: at-least-once`, or remove `enable.idempotence`",
            );
        }
        let settings = &mut source.settings;
        if let Some((Store::Broker, item)) = self.store
            && !settings.is_kafka()
        {
            item.error(
                "a file source has no broker to keep positions in",
                "use `local`",
            );
        }
        let store = match self.store {
            Some((store, item)) => {
                check_store(delivery, store, item);
                store
            }
            None if delivery == Delivery::ExactlyOnce => Store::Sink,
            None if settings.group.is_some() => Store::Broker,
            None => Store::Local,
        };

        let is_on_one_machine =
            store == Store::Local || (store == Store::Sink && !shares_positions);
        settings.joins_group = settings.group.is_some()
            && settings.strategy == Strategy::Subscribe
            && !is_on_one_machine;
        // Beside positions in a sink, a group has a use without being joined: a first start takes its
        // offsets over, and lag tools see them.
        if store == Store::Local
            && let Some(group) = &source.group_item
        {
            group.warn(
                "this pipeline joins no group, since its positions cannot be shared; its offsets \
                 are neither read nor written",
                "to share the partitions, write to PostgreSQL or the source's own Kafka, or use \
                 `delivery: at-least-once` with `positions: broker`",
            );
        }
        match store {
            Store::Local => settings.group = None,
            Store::Broker if settings.group.is_none() => {
                settings.group = Some(format!("offtake-{pipeline}"))
            }
            Store::Broker | Store::Sink | Store::None => {}
        }
        (delivery, store)
    }
}

fn check_store(delivery: Delivery, store: Store, item: &Item<'_>) {
    let remedy = match (delivery, store) {
        (Delivery::ExactlyOnce, Store::Sink) | (Delivery::None, Store::None) => return,
        (Delivery::ExactlyOnce, _) => {
            "exactly-once commits positions with the output; remove `positions`, or choose a \
             weaker `delivery` by name"
        }
        (_, Store::Sink) => {
            "only exactly-once keeps positions in the sink; use `local` or `broker`"
        }
        (_, Store::None) => "without positions nothing can be promised; add `delivery: none`",
        (_, Store::Local | Store::Broker) => return,
    };
    item.error(
        format!("`positions: {store}` conflicts with {delivery} delivery"),
        remedy,
    );
}
