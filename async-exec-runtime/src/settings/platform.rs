//! Documents that count only on one cloud platform.

use async_exec_core::suggest::relaxed;

use super::Settings;
use super::source::Source;

pub(super) const ON_PLATFORM: &str = "spring.config.activate.oncloudplatform";

/// Each platform comes with variables that are all set there. The first that fits is chosen.
const SIGNS: &[(&str, &[&str])] = &[
    ("cloudfoundry", &["vcap.application"]),
    ("cloudfoundry", &["vcap.services"]),
    ("heroku", &["dyno"]),
    ("sap", &["hc.landscape"]),
    ("nomad", &["nomad.alloc.id"]),
    ("kubernetes", &["kubernetes.service.host", "kubernetes.service.port"]),
    (
        "azureappservice",
        &["website.site.name", "website.instance.id", "website.resource.group", "website.sku"],
    ),
];

fn current(known: &Settings) -> String {
    let value = |key| known.find(key).map(|setting| relaxed(setting.value.trim()));
    let found = SIGNS.iter().find(|(_, keys)| keys.iter().all(|key| value(key).is_some()));
    let is_ecs = value("aws.execution.env").is_some_and(|name| name.starts_with("awsecs"));
    let found = found.map_or(if is_ecs { "awsecs" } else { "none" }, |(name, _)| name);
    value("spring.main.cloud-platform").unwrap_or_else(|| found.to_owned())
}

pub(super) fn admits(known: &Settings, document: &Source) -> bool {
    let mut wanted = document.get(ON_PLATFORM).filter(|setting| !setting.is_blank());
    wanted.all(|setting| relaxed(setting.value.trim()) == current(known))
}
