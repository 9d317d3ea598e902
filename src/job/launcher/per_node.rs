//! Launchers that start one process on each host, which then starts that host's ranks.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::task::{Found, Task};
use super::variables::{Variables, endpoint, parse};
use crate::model::{Error, Result};

#[derive(Deserialize)]
struct InstanceGroup {
    hosts: Vec<String>,
}

pub fn sagemaker(variables: &Variables) -> Result<Found> {
    let host = variables.text("SM_CURRENT_HOST")?;
    let mut hosts: Vec<String> = variables.json("SM_HOSTS")?;
    let mut chosen: Vec<String> = Vec::new();
    if variables.get("SM_IS_HETERO") == Some("true") && variables.has("SM_DISTRIBUTION_INSTANCE_GROUPS") {
        chosen = variables.json("SM_DISTRIBUTION_INSTANCE_GROUPS")?;
    }
    if !chosen.is_empty() {
        let mut groups: BTreeMap<String, InstanceGroup> = variables.json("SM_INSTANCE_GROUPS_DICT")?;
        groups.retain(|name, _| chosen.contains(name));
        hosts = groups.into_values().flat_map(|group| group.hosts).collect();
    }
    hosts.sort();
    match hosts.iter().position(|each| each == host) {
        Some(index) => {
            let task = Task::per_node(index, Some(hosts.len()));
            Ok(Found::Task(Task { hosts: hosts[..1].to_vec(), ..task }))
        }
        None if chosen.is_empty() => Err(Error::usage(format!("SM_HOSTS does not list this host, {host}"))),
        None => Ok(Found::Idle(format!(
            "{host} is outside SageMaker's distribution instance groups ({}), so it has nothing to run",
            chosen.join(", ")
        ))),
    }
}

pub fn skypilot(variables: &Variables) -> Result<Task> {
    let (index, count) =
        (variables.number(&["SKYPILOT_NODE_RANK"])?, variables.number(&["SKYPILOT_NUM_NODES"])?);
    let head = variables.get("SKYPILOT_NODE_IPS").and_then(|list| list.split_whitespace().next());
    Ok(Task { hosts: head.map(str::to_owned).into_iter().collect(), ..Task::per_node(index, Some(count)) })
}

/// Kubeflow sets these variables as the defaults of torchrun's flags.
pub fn kubeflow(variables: &Variables) -> Result<Task> {
    let master = variables.get("PET_MASTER_ADDR").or_else(|| variables.get("MASTER_ADDR"));
    Ok(Task {
        hosts: master.map(str::to_owned).into_iter().collect(),
        port: variables.optional_number(&["PET_MASTER_PORT", "MASTER_PORT"])?,
        // It may also be `auto`, `gpu` or `cpu`, which leave the choice to us.
        ranks: variables.get("PET_NPROC_PER_NODE").and_then(|count| count.parse().ok()),
        ..Task::per_node(variables.number(&["PET_NODE_RANK"])?, Some(variables.number(&["PET_NNODES"])?))
    })
}

pub fn arnold(variables: &Variables) -> Result<Task> {
    let count = variables.number(&["ARNOLD_WORKER_NUM", "ARNOLD_NUM"])?;
    let first_port = variables.get("ARNOLD_WORKER_0_PORT").and_then(|list| list.split(',').next());
    Ok(Task {
        hosts: variables.get("ARNOLD_WORKER_0_HOST").map(str::to_owned).into_iter().collect(),
        port: first_port.map(|port| parse("ARNOLD_WORKER_0_PORT", port)).transpose()?,
        ..Task::per_node(variables.number(&["ARNOLD_ID"])?, Some(count))
    })
}

#[derive(Deserialize)]
struct TfConfig {
    cluster: BTreeMap<String, Vec<String>>,
    task: TfTask,
}

#[derive(Deserialize)]
struct TfTask {
    #[serde(rename = "type")]
    role: String,
    index: usize,
}

pub fn tf_config(variables: &Variables) -> Result<Found> {
    const ROLES: [&str; 3] = ["chief", "master", "worker"];
    let TfConfig { cluster, task } = variables.json("TF_CONFIG")?;
    if !ROLES.contains(&task.role.as_str()) {
        return Ok(Found::Idle(format!("TF_CONFIG's {} tasks have nothing to run", task.role)));
    }
    let tasks_of = |role| cluster.get(role).into_iter().flatten().enumerate().map(move |each| (role, each));
    let tasks: Vec<_> = ROLES.into_iter().flat_map(tasks_of).collect();
    let index = tasks.iter().position(|&(role, (index, _))| role == task.role && index == task.index);
    let index = index.ok_or_else(|| Error::usage("TF_CONFIG's task is not in its cluster"))?;
    let (host, port) = endpoint("TF_CONFIG", tasks[0].1.1)?;
    Ok(Found::Task(Task { hosts: vec![host], port: Some(port), ..Task::per_node(index, Some(tasks.len())) }))
}

/// An Indexed Job gives neither its size nor its first pod's name, so the flags must.
pub fn kubernetes(variables: &Variables) -> Result<Task> {
    Ok(Task::per_node(variables.number(&["JOB_COMPLETION_INDEX"])?, None))
}
