use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use futures_util::StreamExt;
use tokio::runtime::Runtime;

use super::{Reply, Request};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Responses,
    Chat,
    Anthropic,
}

pub const WIRES: [Wire; 3] = [Wire::Responses, Wire::Chat, Wire::Anthropic];

impl Wire {
    pub fn name(self) -> &'static str {
        match self {
            Self::Responses => "responses",
            Self::Chat => "chat",
            Self::Anthropic => "anthropic",
        }
    }
}

type Answer = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct Log {
    queue: VecDeque<Reply>,
    answer: Option<Answer>,
    requests: Vec<Request>,
    complaints: Vec<String>,
}

/// Speaks every wire, and refuses a request that a real provider would.
pub struct Server {
    pub url: String,
    log: Arc<Mutex<Log>>,
}

/// Serves `router` on a free port, and gives its address.
pub fn listen(router: axum::Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async {
        use axum::serve::ListenerExt;
        let listener = tokio::net::TcpListener::from_std(listener)
            .unwrap()
            .tap_io(|socket| drop(socket.set_nodelay(true)));
        axum::serve(listener, router).await
    });
    address
}

impl Server {
    pub fn start() -> Self {
        let log = Arc::<Mutex<Log>>::default();
        let router = axum::Router::new()
            .fallback(respond)
            .layer(DefaultBodyLimit::disable())
            .with_state(log.clone());
        Self {
            url: listen(router) + "/v1",
            log,
        }
    }

    pub fn queue(&self, replies: impl IntoIterator<Item = Reply>) {
        self.log.lock().unwrap().queue.extend(replies);
    }

    /// Answers whatever comes once the queue is empty.
    pub fn answer_with(&self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.log.lock().unwrap().answer = Some(Arc::new(answer));
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().requests.clone()
    }

    pub fn complaints(&self) -> Vec<String> {
        self.log.lock().unwrap().complaints.clone()
    }
}

/// A queued reply that nobody asked for means that the test did not go as its author thought.
impl Drop for Server {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(
                self.log.lock().unwrap().queue.len(),
                0,
                "some replies were never asked for"
            );
        }
    }
}

async fn respond(
    State(log): State<Arc<Mutex<Log>>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = Request::new(uri, headers, &body);
    let (number, reply) = {
        let mut log = log.lock().unwrap();
        log.requests.push(request.clone());
        let reply = request.check().and_then(|()| {
            let queued = log.queue.pop_front();
            queued
                .or_else(|| Some(log.answer.as_ref()?(&request)))
                .ok_or("no reply is left".into())
        });
        let reply = reply.unwrap_or_else(|complaint| {
            log.complaints
                .push(format!("{complaint}: {}", request.body));
            super::status(400, &complaint)
        });
        (log.requests.len(), reply)
    };
    tokio::time::sleep(reply.delay).await;
    let mut response = Response::builder()
        .status(reply.status)
        .header("content-type", "text/event-stream");
    for (name, value) in &reply.headers {
        response = response.header(name, value);
    }
    let bytes = reply.bytes(&request, number);
    let chunks: Vec<_> = bytes
        .chunks(reply.chunk)
        .map(|chunk| Ok::<_, Infallible>(Bytes::copy_from_slice(chunk)))
        .collect();
    let chunks = futures_util::stream::iter(chunks)
        .then(|chunk| async { (tokio::task::yield_now().await, chunk).1 });
    let rest = futures_util::stream::pending().take(usize::from(reply.hangs));
    response
        .body(Body::from_stream(chunks.chain(rest)))
        .unwrap()
}
