//! HTTP/1.1 over connections that we make ourselves, so that we know whether a request left.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout_at};

use super::{Failure, excerpt};
use crate::lab::NodeId;

const MAX_BODY_BYTES: usize = 1 << 20;

/// At most one idle connection to each node.
pub(super) struct Http {
    pub(super) source: Option<Ipv4Addr>,
    endpoints: Rc<[SocketAddr]>,
    idle: Vec<Option<SendRequest<String>>>,
}

/// A request's body, and its media type.
pub(super) enum Body {
    Empty,
    Json(String),
    Form(String),
}

impl Http {
    pub(super) fn new(endpoints: Rc<[SocketAddr]>) -> Http {
        Http {
            source: None,
            idle: endpoints.iter().map(|_| None).collect(),
            endpoints,
        }
    }

    /// The node that a URL's `host:port` means, if it is one of ours.
    pub(super) fn node_at(&self, authority: &str) -> Option<NodeId> {
        let mut nodes = (0..).map(NodeId::new).zip(self.endpoints.iter());
        let is_meant = |(node, at): &(NodeId, &SocketAddr)| {
            authority == at.to_string() || authority == format!("{node}:{}", at.port())
        };
        nodes.find(is_meant).map(|(node, _)| node)
    }

    pub(super) fn endpoint(&self, node: NodeId) -> SocketAddr {
        self.endpoints[node.index()]
    }

    pub(super) async fn get(
        &mut self,
        node: NodeId,
        path: &str,
        deadline: Instant,
    ) -> Result<Response<Bytes>, Failure> {
        self.send(node, Method::GET, path, Body::Empty, deadline)
            .await
    }

    /// Sends one request, once.
    pub(super) async fn send(
        &mut self,
        node: NodeId,
        method: Method,
        path: &str,
        body: Body,
        deadline: Instant,
    ) -> Result<Response<Bytes>, Failure> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, HeaderValue::from_static("netsplit"));
        let typed = |media_type| HeaderValue::from_static(media_type);
        let request = match body {
            Body::Empty => request.body(String::new()),
            Body::Json(text) => request
                .header(CONTENT_TYPE, typed("application/json"))
                .body(text),
            Body::Form(text) => request
                .header(CONTENT_TYPE, typed("application/x-www-form-urlencoded"))
                .body(text),
        };
        let request = request.map_err(|error| Failure::Refused(root_cause(&error)))?;
        // The connection is out of its slot until the whole reply is in, so a request that is
        // given up takes it along, and its late reply can never answer another.
        let mut sender = self.connection(node, deadline).await?;
        let exchange = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_BODY_BYTES).collect().await?;
            Ok::<_, Box<dyn Error + Send + Sync>>(Response::from_parts(head, body.to_bytes()))
        };
        let response = timeout_at(deadline, exchange)
            .await
            .map_err(|_| Failure::Unknown("timeout".into()))?;
        let response = response.map_err(|error| Failure::Unknown(root_cause(&*error)))?;
        self.idle[node.index()] = Some(sender);
        Ok(response)
    }

    async fn connection(
        &mut self,
        node: NodeId,
        deadline: Instant,
    ) -> Result<SendRequest<String>, Failure> {
        if let Some(mut sender) = self.idle[node.index()].take()
            && let Ok(Ok(())) = timeout_at(deadline, sender.ready()).await
        {
            return Ok(sender);
        }
        let stream = self.connect(self.endpoint(node), deadline).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| Failure::Refused(root_cause(&error)))?;
        tokio::spawn(driver);
        Ok(sender)
    }

    pub(super) async fn connect(
        &self,
        address: SocketAddr,
        deadline: Instant,
    ) -> Result<TcpStream, Failure> {
        let connect = async {
            let socket = TcpSocket::new_v4()?;
            socket.set_nodelay(true)?;
            if let Some(source) = self.source {
                socket.bind((source, 0).into())?;
            }
            socket.connect(address).await
        };
        let stream = timeout_at(deadline, connect)
            .await
            .map_err(|_| Failure::Refused("connect timeout".into()))?;
        stream.map_err(|error| Failure::Refused(root_cause(&error)))
    }
}

/// The body as JSON. One that does not parse says nothing of what happened.
pub(super) fn json<'a, T: Deserialize<'a>>(response: &'a Response<Bytes>) -> Result<T, Failure> {
    serde_json::from_slice(response.body()).map_err(|_| unexpected(response))
}

pub(super) fn unexpected(response: &Response<Bytes>) -> Failure {
    Failure::Unknown(format!(
        "HTTP {}: {}",
        response.status().as_u16(),
        excerpt(response.body())
    ))
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
