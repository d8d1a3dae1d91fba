//! The `kv` workload's operations as etcd's messages, and etcd's replies as a history has them.

use super::messages::{
    self, CompactRequest, DefragmentRequest, DeleteRequest, DeleteResponse, PutRequest,
    PutResponse, RangeRequest, RangeResponse, RequestOp, ResponseOp, TxnRequest, TxnResponse,
};
use super::transport::{Connections, Route, header};
use crate::check::kv::{
    Call, Compare, Delete, Field, KeyValue, Operand, Put, Range, Reply, Request, Txn,
};
use crate::system::padding::Padding;
use crate::workload::{Failure, Tier};

const ASCEND: i32 = 1;
const DESCEND: i32 = 2;

/// At the `stale` tier every range is serializable, although the history does not say so.
pub(super) async fn execute(
    connections: &mut Connections,
    route: Route,
    tier: Tier,
    call: Call,
) -> Result<Reply, Failure> {
    let padding = connections.padding;
    let (revision, mut reply) = match call {
        Call::Range(mut range) | Call::Contents(mut range) => {
            range.serializable |= tier == Tier::Stale;
            let mut reply = connections.call(route, RangeRequest::from(range)).await?;
            (reply.header.take(), reply.into())
        }
        Call::Put(mut put) => {
            pad_put(&mut put, padding);
            let mut reply = connections.call(route, PutRequest::from(put)).await?;
            (reply.header.take(), reply.into())
        }
        Call::Delete(delete) => {
            let mut reply = connections.call(route, DeleteRequest::from(delete)).await?;
            (reply.header.take(), reply.into())
        }
        Call::Txn(mut txn) => {
            pad_txn(&mut txn, padding);
            let mut reply = connections.call(route, TxnRequest::from(txn)).await?;
            (reply.header.take(), reply.into())
        }
        Call::Compact(compact) => {
            let request = CompactRequest {
                revision: compact.revision,
                physical: compact.physical,
            };
            (
                connections.call(route, request).await?.header,
                Reply::default(),
            )
        }
        Call::Defragment => {
            connections.call(route, DefragmentRequest {}).await?;
            return Ok(Reply::default());
        }
    };
    remove_padding(&mut reply, padding);
    Ok(Reply {
        revision: header(revision)?.revision,
        ..reply
    })
}

fn pad_put(put: &mut Put, padding: Padding) {
    put.value = put.value.take().map(|value| padding.add(value));
}

fn pad_txn(txn: &mut Txn, padding: Padding) {
    for compare in &mut txn.compares {
        if let Operand::Value(value) = &mut compare.to {
            *value = padding.add(std::mem::take(value));
        }
    }
    for request in txn.then.iter_mut().chain(&mut txn.otherwise) {
        match request {
            Request::Put(put) => pad_put(put, padding),
            Request::Txn(txn) => pad_txn(txn, padding),
            Request::Range(_) | Request::Delete(_) => {}
        }
    }
}

fn remove_padding(reply: &mut Reply, padding: Padding) {
    for kv in &mut reply.kvs {
        kv.value = padding.remove(&kv.value);
    }
    for reply in &mut reply.replies {
        remove_padding(reply, padding);
    }
}

impl From<Range> for RangeRequest {
    fn from(range: Range) -> Self {
        RangeRequest {
            key: range.key.into(),
            range_end: range.end.into(),
            limit: range.limit,
            revision: range.revision,
            // Given a target and no order, etcd applies the limit before it sorts.
            sort_order: match (range.sort, range.descending) {
                (_, true) => DESCEND,
                (Field::Key, false) => 0,
                (_, false) => ASCEND,
            },
            sort_target: match range.sort {
                Field::Key => 0,
                Field::Version => 1,
                Field::Created => 2,
                Field::Modified => 3,
                Field::Value => 4,
            },
            serializable: range.serializable,
            keys_only: range.keys_only,
            count_only: range.count_only,
            min_mod_revision: range.modified[0],
            max_mod_revision: range.modified[1],
            min_create_revision: range.created[0],
            max_create_revision: range.created[1],
        }
    }
}

impl From<Put> for PutRequest {
    fn from(put: Put) -> Self {
        PutRequest {
            key: put.key.into(),
            ignore_value: put.value.is_none(),
            value: put.value.unwrap_or_default().into(),
            prev_kv: put.previous,
        }
    }
}

impl From<Delete> for DeleteRequest {
    fn from(delete: Delete) -> Self {
        DeleteRequest {
            key: delete.key.into(),
            range_end: delete.end.into(),
            prev_kv: delete.previous,
        }
    }
}

impl From<Txn> for TxnRequest {
    fn from(txn: Txn) -> Self {
        TxnRequest {
            compare: each(txn.compares),
            success: each(txn.then),
            failure: each(txn.otherwise),
        }
    }
}

impl From<Compare> for messages::Compare {
    fn from(compare: Compare) -> Self {
        let mut message = messages::Compare {
            // `Relation` lists them in etcd's order.
            result: compare.is as i32,
            key: compare.key.into(),
            range_end: compare.end.into(),
            ..Self::default()
        };
        match compare.to {
            Operand::Version(to) => (message.target, message.version) = (0, Some(to)),
            Operand::Created(to) => (message.target, message.create_revision) = (1, Some(to)),
            Operand::Modified(to) => (message.target, message.mod_revision) = (2, Some(to)),
            Operand::Value(to) => (message.target, message.value) = (3, to.into()),
        }
        message
    }
}

impl From<Request> for RequestOp {
    fn from(request: Request) -> Self {
        let mut op = RequestOp::default();
        match request {
            Request::Range(range) => op.request_range = Some(range.into()),
            Request::Put(put) => op.request_put = Some(put.into()),
            Request::Delete(delete) => op.request_delete_range = Some(delete.into()),
            Request::Txn(txn) => op.request_txn = Some(txn.into()),
        }
        op
    }
}

impl From<RangeResponse> for Reply {
    fn from(reply: RangeResponse) -> Self {
        Reply {
            kvs: each(reply.kvs),
            count: reply.count,
            more: reply.more,
            ..Reply::default()
        }
    }
}

impl From<PutResponse> for Reply {
    fn from(reply: PutResponse) -> Self {
        Reply {
            kvs: each(reply.prev_kv),
            ..Reply::default()
        }
    }
}

impl From<DeleteResponse> for Reply {
    fn from(reply: DeleteResponse) -> Self {
        Reply {
            kvs: each(reply.prev_kvs),
            count: reply.deleted,
            ..Reply::default()
        }
    }
}

impl From<TxnResponse> for Reply {
    fn from(reply: TxnResponse) -> Self {
        Reply {
            succeeded: reply.succeeded,
            replies: each(reply.responses),
            ..Reply::default()
        }
    }
}

impl From<ResponseOp> for Reply {
    fn from(op: ResponseOp) -> Self {
        (op.response_range.map(Reply::from))
            .or(op.response_put.map(Reply::from))
            .or(op.response_delete_range.map(Reply::from))
            .or(op.response_txn.map(Reply::from))
            .unwrap_or_default()
    }
}

impl From<messages::KeyValue> for KeyValue {
    fn from(kv: messages::KeyValue) -> Self {
        // Bytes that we cannot have written are kept as text, for the checker to reject.
        let text = String::from_utf8_lossy_owned;
        KeyValue {
            key: text(kv.key),
            value: text(kv.value),
            created: kv.create_revision,
            modified: kv.mod_revision,
            version: kv.version,
        }
    }
}

fn each<T: Into<U>, U>(items: impl IntoIterator<Item = T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}
