//! What an agent's settings turn off, in the file itself and in those beside it.
//!
//! A rule that forbids a tool counts, even if another rule of the agent would allow it after all.
//!
//! # Agents' settings that a gateway honours
//!
//! Beside each agent's file of servers, these are read:
//!
//! - **`.mcp.json`, `.claude.json`:** The user's and the project's settings, for disabled servers and `permissions`.
//! - **Gemini CLI's:** The user's and the project's settings, `mcp-server-enablement.json` and `policies`. A rule on
//!   arguments becomes an approval.
//! - **opencode's:** The user's and the project's file, for `enabled`, `tools` and `permission`.
//! - **Codex's:** The user's and the project's `config.toml`.
//! - **Cursor's:** `permissions` in `cli.json` and `cli-config.json`.
//! - **Zed's:** The user's and the project's settings, for `enabled`, the default profile and `tool_permissions`.
//!
//! An administrator's system-wide files are not read, nor the switches that VS Code and Cursor keep in their own
//! databases.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::agent_file::{Agent, AgentFile, claudes_project, items, parse};
use crate::cli::failure::Failure;

type Servers = Map<String, Value>;

const EXCLUDE: &str = "excludeTools";
const ASK: &str = "askTools";

pub(super) fn apply(file: &AgentFile, servers: &mut Servers) -> Result<(), Failure> {
    let home = std::env::home_dir().unwrap_or_default();
    let project = file.project.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default();
    apply_lists(&file.content, &project, servers);
    match file.agent {
        Agent::Claude => claude(&home, &project, servers)?,
        Agent::Gemini => {
            gemini(&[file.path.with_file_name(""), home.join(".gemini"), project.join(".gemini")], &project, servers)?;
        }
        Agent::Codex => {
            let users = std::env::var_os("CODEX_HOME").map_or_else(|| home.join(".codex"), PathBuf::from);
            let others = read_all([users.join("config.toml"), project.join(".codex/config.toml")])?;
            others.iter().chain([&file.content]).for_each(|settings| codex(&settings["mcp_servers"], servers));
        }
        Agent::Cursor => {
            for settings in read_all([home.join(".cursor/cli-config.json"), project.join(".cursor/cli.json")])? {
                cursor(&settings, servers);
            }
        }
        Agent::Opencode => {
            let folders = [home.join(".config/opencode"), project.join(".opencode"), project];
            let others = read_all(
                folders.iter().flat_map(|folder| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name))),
            )?;
            others.iter().chain([&file.content]).for_each(|settings| opencode(settings, servers));
        }
        Agent::Zed => {
            let others = read_all([home.join(".config/zed/settings.json"), project.join(".zed/settings.json")])?;
            for settings in others.iter().chain([&file.content]) {
                narrow(&settings["context_servers"], servers);
                zed(&settings["agent"], servers);
            }
        }
        Agent::Other => {}
    }
    Ok(())
}

/// One that can't be read is an error, since it may turn something off.
fn read_all(paths: impl IntoIterator<Item = PathBuf>) -> Result<Vec<Value>, Failure> {
    paths.into_iter().filter(|path| path.is_file()).map(|path| parse(&path)).collect()
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).iter().filter_map(Value::as_str)
}

/// Adds a pattern to a list of the server of that name, or with `*` to that of each.
fn add(servers: &mut Servers, server: &str, list: &str, pattern: &str) {
    let named = servers.iter_mut().filter(|(name, _)| server == "*" || name.eq_ignore_ascii_case(server));
    for entry in named.map(|(_, entry)| entry).filter(|entry| entry.is_object()) {
        entry[list] = [items(&entry[list]), &[json!(pattern)]].concat().into();
    }
}

/// Applies what entries of the same names, in another of the agent's files, turn off.
fn narrow(entries: &Value, servers: &mut Servers) {
    for (name, other) in fields(entries) {
        if other["enabled"] == false || other["disabled"] == true {
            servers.remove(name);
        }
        for pattern in texts(&other[EXCLUDE]).chain(texts(&other["disabled_tools"])) {
            add(servers, name, EXCLUDE, pattern);
        }
        let Some(entry) = servers.get_mut(name).filter(|entry| entry.is_object()) else { continue };
        for key in ["includeTools", "enabled_tools"].into_iter().filter(|key| !other[key].is_null()) {
            let is_in_both = |tool: &&Value| entry[key].is_null() || items(&entry[key]).contains(tool);
            entry[key] = items(&other[key]).iter().filter(is_in_both).cloned().collect();
        }
    }
}

/// The lists that any file may have, of servers and of tools.
fn apply_lists(settings: &Value, project: &Path, servers: &mut Servers) {
    let project = claudes_project(settings, project);
    let only = [&settings["mcp"]["allowed"], &settings["allowMCPServers"], &settings["allowedMcpServers"]];
    let never = [
        &settings["mcp"]["excluded"],
        &settings["excludeMCPServers"],
        &settings["deniedMcpServers"],
        &settings["disabledMcpServers"],
        &settings["disabledMcpjsonServers"],
        &project["disabledMcpServers"],
        &project["disabledMcpjsonServers"],
    ];
    servers.retain(|name, _| {
        let is_it = |each: &Value| {
            each.get("serverName").unwrap_or(each).as_str().is_some_and(|each| each.trim().eq_ignore_ascii_case(name))
        };
        let lists = |list: &&Value| (!list.is_null()).then(|| items(list).iter().any(is_it));
        only.iter().filter_map(lists).all(|is_in| is_in) && !never.iter().filter_map(lists).any(|is_in| is_in)
    });
    for pattern in texts(&settings[EXCLUDE]).chain(texts(&settings["tools"]["exclude"])) {
        add(servers, "*", EXCLUDE, pattern);
    }
}

fn claude(home: &Path, project: &Path, servers: &mut Servers) -> Result<(), Failure> {
    let paths = [
        home.join(".claude.json"),
        home.join(".claude/settings.json"),
        project.join(".claude/settings.json"),
        project.join(".claude/settings.local.json"),
    ];
    for settings in read_all(paths)? {
        apply_lists(&settings, project, servers);
        for (decision, list) in [("deny", EXCLUDE), ("ask", ASK)] {
            for rule in
                texts(&settings["permissions"][decision]).filter(|rule| rule.starts_with("mcp_") || *rule == "*")
            {
                // A rule may name only the server.
                add(servers, "*", list, rule);
                add(servers, "*", list, &format!("{rule}__*"));
            }
        }
    }
    Ok(())
}

fn gemini(folders: &[PathBuf], project: &Path, servers: &mut Servers) -> Result<(), Failure> {
    for folder in folders {
        for settings in read_all([folder.join("settings.json")])? {
            narrow(&settings["mcpServers"], servers);
            apply_lists(&settings, project, servers);
        }
        for switches in read_all([folder.join("mcp-server-enablement.json")])? {
            servers.retain(|name, _| switches[name.trim().to_lowercase()]["enabled"] != false);
        }
        let policies = folder.join("policies").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for policy in read_all(policies.filter(|path| path.extension().is_some_and(|ending| ending == "toml")))? {
            for rule in items(&policy["rule"]) {
                gemini_rule(rule, servers);
            }
        }
    }
    Ok(())
}

fn gemini_rule(rule: &Value, servers: &mut Servers) {
    let list = match rule["decision"].as_str() {
        // We can't judge a call's arguments, so the person does.
        Some("deny") if rule["argsPattern"].is_null() => EXCLUDE,
        Some("deny" | "ask_user") => ASK,
        _ => return,
    };
    let server = rule["mcpName"].as_str();
    let tools = if rule["toolName"].is_null() { vec!["*"] } else { texts(&rule["toolName"]).collect() };
    let is_ours = |tool: &&str| server.is_some() || tool.starts_with("mcp_");
    tools.into_iter().filter(is_ours).for_each(|tool| add(servers, server.unwrap_or("*"), list, tool));
}

fn codex(entries: &Value, servers: &mut Servers) {
    narrow(entries, servers);
    for (name, entry) in fields(entries) {
        if entry["default_tools_approval_mode"] == "prompt" {
            add(servers, name, ASK, "*");
        }
        for (tool, settings) in fields(&entry["tools"]) {
            if settings["enabled"] == false {
                add(servers, name, EXCLUDE, tool);
            } else if settings["approval_mode"] == "prompt" {
                add(servers, name, ASK, tool);
            }
        }
    }
    // Its `tools` is a table of each tool's settings, and not a list to include.
    for entry in servers.values_mut().filter_map(Value::as_object_mut) {
        entry.retain(|key, value| key != "tools" || !value.is_object());
    }
}

fn cursor(settings: &Value, servers: &mut Servers) {
    for rule in texts(&settings["permissions"]["deny"]).filter_map(|rule| rule.strip_prefix("Mcp(")?.strip_suffix(')'))
    {
        let (server, tool) = rule.split_once(':').unwrap_or((rule, "*"));
        add(servers, server, EXCLUDE, tool);
    }
}

fn opencode(settings: &Value, servers: &mut Servers) {
    narrow(&settings["mcp"], servers);
    narrow(&settings["mcp"]["servers"], servers);
    opencode_rules(settings, servers);
    opencode_rules(&settings["agent"][settings["default_agent"].as_str().unwrap_or("build")], servers);
}

fn opencode_rules(settings: &Value, servers: &mut Servers) {
    let decision = |value: &Value| value.get("*").unwrap_or(value).clone();
    let mut rules: Vec<_> = fields(&settings["tools"])
        .chain(fields(&settings["permission"]))
        .map(|(tool, value)| (&**tool, decision(value)))
        .collect();
    rules.extend(settings["permission"].as_str().map(|all| ("*", json!(all))));
    rules.extend(
        items(&settings["permissions"])
            .iter()
            .filter_map(|rule| Some((rule["action"].as_str()?, rule["effect"].clone()))),
    );
    // Its own tools, such as `write`, have no `_`.
    rules.retain(|(pattern, _)| pattern.contains(['_', '*', '?']));
    for name in servers.keys().cloned().collect::<Vec<_>>() {
        // The last rule that fits wins, so one that allows a whole server undoes those before it.
        let allows_all = |(pattern, decision): &&(&str, Value)| {
            (decision == true || decision == "allow")
                && ["*".into(), format!("{name}*"), format!("{name}_*")].iter().any(|all| all == pattern)
        };
        for (pattern, decision) in rules.iter().rev().take_while(|rule| !allows_all(rule)) {
            if decision == false || decision == "deny" {
                add(servers, &name, EXCLUDE, pattern);
            } else if decision == "ask" {
                add(servers, &name, ASK, pattern);
            }
        }
    }
}

fn zed(agent: &Value, servers: &mut Servers) {
    let profile_name = agent["default_profile"].as_str().unwrap_or("write");
    let profile = &agent["profiles"][profile_name];
    for (server, settings) in fields(&profile["context_servers"]) {
        fields(&settings["tools"])
            .filter(|(_, is_on)| *is_on == false)
            .for_each(|(tool, _)| add(servers, server, EXCLUDE, tool));
    }
    if !profile["enable_all_context_servers"].as_bool().unwrap_or(profile_name == "write") {
        for (name, entry) in servers.iter_mut().filter(|(_, entry)| entry.is_object()) {
            let chosen = fields(&profile["context_servers"][name]["tools"]).filter(|(_, is_on)| *is_on == true);
            entry["includeTools"] = chosen.map(|(tool, _)| tool.clone()).collect();
        }
    }
    for (name, rule) in fields(&agent["tool_permissions"]["tools"]) {
        match (name.strip_prefix("mcp:").and_then(|rest| rest.split_once(':')), rule["default"].as_str()) {
            (Some((server, tool)), Some("deny")) => add(servers, server, EXCLUDE, tool),
            (Some((server, tool)), Some("confirm")) => add(servers, server, ASK, tool),
            _ => {}
        }
    }
}
