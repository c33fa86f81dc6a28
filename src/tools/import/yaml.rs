//! Writes settings as a refork.yml, in the order of config.yml.example.

use serde_json::Value;

use super::draft::Setting;

pub fn write(settings: &mut [Setting]) -> String {
    let example = include_str!("../../../config.yml.example");
    settings.sort_by_key(|setting| {
        example.find(&format!("\n{}:", setting.key.split('.').next().unwrap_or_default()))
    });
    let (mut text, mut open_section) = (String::new(), "");
    for Setting { key, value, .. } in settings.iter() {
        let Some((section, name)) = key.split_once('.') else {
            text += &format!("{key}: {}\n", flow(value));
            continue;
        };
        if std::mem::replace(&mut open_section, section) != section {
            text += &format!("{section}:\n");
        }
        text += &format!("  {}: {}\n", flow(&name.into()), flow(value));
    }
    text
}

fn flow(value: &Value) -> String {
    let is_plain = |text: &str| {
        text.chars().all(|it| it.is_ascii_alphanumeric() || "_./".contains(it))
            && !["", "null"].contains(&&*text.to_lowercase())
    };
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        // JSON's strings are YAML's too.
        other => other.to_string(),
    }
}
