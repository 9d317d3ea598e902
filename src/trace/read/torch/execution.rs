//! PyTorch's execution traces: a tree of operators with their arguments, and no times.
//!
//! Operators are numbered as they start, so each is given the span from its own number to the last number
//! inside it. It can then be read as a profiler's event.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::event::{self, Arguments, Event, Role};
use super::{File, GroupConfig};
use crate::trace::call::{product, total};
use crate::trace::read::json;
use crate::trace::span::Span;

#[derive(Deserialize)]
struct Document {
    #[serde(deserialize_with = "nodes")]
    nodes: File,
}

/// Schema 1.0.1 has the inputs' shapes and types as fields of the node, and later ones inside `inputs`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    id: u64,
    name: String,
    #[serde(alias = "ctrl_deps")]
    parent: Value,
    inputs: Value,
    input_shapes: Value,
    input_types: Value,
    outputs: Value,
    output_shapes: Value,
    attrs: Vec<Attribute>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attribute {
    name: String,
    value: Value,
}

pub fn read(text: &str) -> Result<File, String> {
    let document: Document =
        serde_json::from_str(text).map_err(|error| json::refusal("a PyTorch execution trace", &error))?;
    Ok(document.nodes)
}

fn nodes<'de, D: Deserializer<'de>>(list: D) -> Result<File, D::Error> {
    let (mut file, mut parents, mut ids) = (File::default(), Vec::new(), Vec::new());
    json::each_element(list, |number, node: Node| {
        parents
            .extend(node.parent.as_u64().filter(|&parent| parent < node.id).map(|parent| (node.id, parent)));
        if node.name == "## process_group:init ##" {
            let values = node.inputs.get("values").unwrap_or(&node.inputs);
            GroupConfig::add_all(&json::loose(&values[0]).unwrap_or_default(), &mut file.trace);
        } else if let Some(role) = event::role(&node.name) {
            ids.push((node.id, node.parent.as_u64()));
            file.events.push(event(number, role, node));
        }
        event::check_count(&file.events)
    })?;
    // The threads' numbers interleave, so each tree under the root is taken as a thread of its own.
    parents.sort_unstable();
    let (mut last, mut trees) = (HashMap::new(), HashMap::new());
    for &(id, parent) in parents.iter().rev() {
        let inside = last.get(&id).copied().unwrap_or(id);
        last.entry(parent).and_modify(|known: &mut u64| *known = inside.max(*known)).or_insert(inside);
    }
    for &(id, parent) in &parents {
        trees.insert(id, trees.get(&parent).copied().unwrap_or(id));
    }
    for (event, (id, parent)) in file.events.iter_mut().zip(ids) {
        event.span = Span { start: id as f64, end: last.get(&id).copied().unwrap_or(id) as f64 + 0.5 };
        event.thread = parent.and_then(|parent| trees.get(&parent)).map_or(0, |&tree| tree as usize);
    }
    end_calls(&mut file.events);
    file.trace.assume("an execution trace has no times, so only its communication and matmuls are replayed");
    Ok(file)
}

/// While Gloo's record of an `isend` is open, PyTorch takes all later operators for parts of that call. So a
/// call ends where the next one starts.
fn end_calls(events: &mut [Event]) {
    events.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
    let mut next_starts = HashMap::new();
    for event in events.iter_mut().rev().filter(|event| event.role <= Role::Call) {
        let next = next_starts.insert(event.thread, event.span.start);
        if let Some(next) = next.filter(|_| event.role == Role::Call) {
            event.span.end = event.span.end.min(next - 0.5);
        }
    }
}

fn event(number: usize, role: Role, mut node: Node) -> Event {
    let attributes: Map<_, _> = node.attrs.drain(..).map(|each| (each.name, each.value)).collect();
    let mut args: Arguments = serde_json::from_value(attributes.into()).unwrap_or_default();
    let (values, dims, types) = match node.inputs {
        Value::Object(mut inputs) => {
            ["values", "shapes", "types"].map(|key| inputs.remove(key).unwrap_or_default()).into()
        }
        values => (values, node.input_shapes, node.input_types),
    };
    let types =
        types.as_array().map_or(&[][..], Vec::as_slice).iter().map(|each| each.as_str().unwrap_or_default());
    let element = |name: &str| Some(name.split_once("Tensor(")?.1.split_once(')')?.0.to_owned());
    if let (Value::Null, Some(dtype)) = (&args.dtype, types.clone().find_map(element)) {
        args.dtype = dtype.into();
    }
    let as_in_a_profile = |name: &str| match element(name) {
        Some(dtype) if name.starts_with("Tensor(") => dtype,
        Some(_) => "TensorList".to_owned(),
        None if name.starts_with("GenericList") || name.starts_with("Tuple") => "ScalarList".to_owned(),
        None => String::new(),
    };
    (args.types, args.dims, args.values) = (types.map(as_in_a_profile).collect(), dims, values);
    let mut event = Event { number, role, name: node.name, thread: 0, span: Span::default(), args };
    if role == Role::Details {
        add_details(&mut event, node.outputs.get("shapes").unwrap_or(&node.output_shapes));
    }
    event
}

/// Older traces have NCCL's details only as the inputs: the tensors, a sequence number, the group, a rank,
/// the collective's name, the splits, and then the group's first rank, stride and size.
fn add_details(event: &mut Event, output_shapes: &Value) {
    let values = event.values().to_vec();
    let Some(at) = values.iter().position(Value::is_string) else { return };
    let value = |offset: isize| {
        at.checked_add_signed(offset).and_then(|at| values.get(at)).cloned().unwrap_or_default()
    };
    let input = event.elements(0);
    let outputs = json::loose::<Vec<Vec<usize>>>(&output_shapes[0])
        .or_else(|| Some(vec![json::loose(&output_shapes[0])?]));
    let outputs = outputs.map(|all| Vec::from_iter(all.iter().map(|sides| product(sides))));
    let args = &mut event.args;
    let fields = [
        (&mut args.sequence, value(-3)),
        (&mut args.group_name, value(-2)[0].clone()),
        (&mut args.collective, value(0)),
        (&mut args.input_splits, value(1)),
        (&mut args.output_splits, value(2)),
        (&mut args.group_start, value(3)),
        (&mut args.group_stride, value(4)),
        (&mut args.group_size, value(5)),
        (&mut args.input, json!(input)),
        (&mut args.output, json!(outputs.map(|each| total(&each)))),
    ];
    fields.into_iter().filter(|(field, _)| field.is_null()).for_each(|(field, value)| *field = value);
}
