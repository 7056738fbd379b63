//! What the HTTP gateway needs besides the admin API and the arena.

use std::sync::Arc;

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use tiltyard_domain::chat::ChatUpdate;
use tiltyard_log::{Bus, FeedbackLog};
use tiltyard_serving::{Completion, Router};
use tiltyard_wire::gateway::{gateway_service_server::GatewayService, *};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::{feedback, names};
use crate::{
    access::{Access, lookup},
    arena::{Arena, CHAMPION},
    error::{Answer, parse_id, to_status},
    inference::refusals::{CHAT_LIMIT, unanswered},
};

/// A sixteenth of the stream.
const FEEDBACK_MAX_BYTES: usize = 16 << 20;

pub(crate) struct Gateway {
    pub(crate) access: Access,
    pub(crate) arena: Arc<Arena>,
    pub(crate) bus: Bus,
    pub(crate) router: Router,
    pub(crate) feedback: FeedbackLog,
    /// For calls to the champion by others than its developer.
    pub(crate) visitors: Arc<Semaphore>,
}

#[tonic::async_trait]
impl GatewayService for Gateway {
    type CompleteStream = BoxStream<'static, Result<CompleteResponse, Status>>;
    type StreamChatStream = BoxStream<'static, Result<StreamChatResponse, Status>>;

    async fn identify(&self, request: Request<IdentifyRequest>) -> Answer<IdentifyResponse> {
        let (caller, _) = self.access.open(request).await?;
        Ok(Response::new(IdentifyResponse {
            developer_uid: caller.name.to_string(),
            admin: caller.is_admin,
        }))
    }

    async fn sign_in(&self, request: Request<SignInRequest>) -> Answer<SignInResponse> {
        Ok(Response::new(SignInResponse {
            key: self.access.sign_in(&request.get_ref().code).await?,
        }))
    }

    async fn sign_out(&self, request: Request<SignOutRequest>) -> Answer<SignOutResponse> {
        let (caller, _) = self.access.open(request).await?;
        self.access.sign_out(&caller).await.map(|()| Response::new(SignOutResponse {}))
    }

    async fn list_models(&self, request: Request<ListModelsRequest>) -> Answer<ListModelsResponse> {
        let (caller, _) = self.access.open(request).await?;
        Ok(Response::new(ListModelsResponse { models: self.models(&caller).await? }))
    }

    async fn name_models(&self, request: Request<NameModelsRequest>) -> Answer<NameModelsResponse> {
        let (caller, request) = self.access.open(request).await?;
        let names = names::of(&self.bus, &caller, &request.submission_ids).await?;
        Ok(Response::new(NameModelsResponse { names }))
    }

    async fn stream_chat(
        &self,
        request: Request<StreamChatRequest>,
    ) -> Answer<Self::StreamChatStream> {
        let (caller, request) = self.access.open(request).await?;
        let chat = request.chat.unwrap_or_default();
        // Not the champion by that name, since the reply shows how the model is prompted.
        let id = parse_id(&chat.submission_id)?;
        let route = self.resolve(&caller, id.as_str()).await?.1.for_developer(&caller.name);
        let updates = route.stream_chat(chat.into(), CHAT_LIMIT).await.map_err(unanswered)?;
        let parts = updates.map_err(unanswered).map_ok(|update| match update {
            ChatUpdate::Text(text) => StreamChatResponse { text, reply: None },
            ChatUpdate::Reply(reply) => {
                StreamChatResponse { text: String::new(), reply: Some(reply.into()) }
            }
        });
        Ok(Response::new(self.access.while_valid(&caller, parts)))
    }

    async fn complete(&self, request: Request<CompleteRequest>) -> Answer<Self::CompleteStream> {
        let (caller, CompleteRequest { model, mut json, plain_text }) =
            self.access.open(request).await?;
        let (id, route) = self.resolve(&caller, &model).await?;
        let place = if model == CHAMPION {
            self.admit_to_champion(&caller, &id, &mut json).await?
        } else {
            None
        };
        let route = route.for_developer(&caller.name);
        let kind = if plain_text { Completion::Text } else { Completion::Chat };
        let parts = route.complete(kind, json, CHAT_LIMIT).await.map_err(unanswered)?;
        let parts = parts.map_ok(move |json| {
            let _held_to_the_end = &place;
            CompleteResponse { submission_id: id.to_string(), json }
        });
        // The key was checked a moment ago, and an answer that is no stream has only one part.
        let (first, rest) = parts.map_err(unanswered).boxed().into_future().await;
        Ok(Response::new(stream::iter(first).chain(self.access.while_valid(&caller, rest)).boxed()))
    }

    async fn post_feedback(
        &self,
        request: Request<PostFeedbackRequest>,
    ) -> Answer<PostFeedbackResponse> {
        let (caller, request) = self.access.open(request).await?;
        let given = request.feedback.unwrap_or_default();
        let accepted = lookup::find(&self.bus, &caller, &given.submission_id).await?.accepted;
        let id = accepted.id;
        if !caller.is_admin && !given.withdrawn {
            let stored = self.feedback.bytes().await.map_err(to_status)?;
            let used = self.bus.catalog.read(|roster| {
                let own = roster.all.iter().filter(|(_, developer)| *developer == caller.name);
                own.filter_map(|(id, _)| stored.get(id.as_str())).sum::<usize>()
            });
            if used.await.map_err(to_status)? >= FEEDBACK_MAX_BYTES {
                return Err(Status::resource_exhausted(format!(
                    "your models have their {FEEDBACK_MAX_BYTES} bytes of feedback; only an admin can post more"
                )));
            }
        }
        let model_name = accepted.spec.model_name.unwrap_or_else(|| id.to_string());
        let whole =
            feedback::complete(Feedback { model_name, ..given }, &caller.name, Timestamp::now())
                .map_err(to_status)?;
        // A withdrawal needs no room, since each thumb can have only one.
        if !whole.withdrawn || self.feedback.has_thumb(&whole).await.map_err(to_status)? {
            self.feedback.add(&id, &whole).await.map_err(to_status)?;
        }
        Ok(Response::new(PostFeedbackResponse { feedback: Some(whole) }))
    }

    async fn list_feedback(
        &self,
        request: Request<ListFeedbackRequest>,
    ) -> Answer<ListFeedbackResponse> {
        let (caller, request) = self.access.open(request).await?;
        let id = parse_id(&request.submission_id)?;
        let developer =
            self.bus.events.submission(&id).await.map_err(to_status)?.accepted.developer;
        let public_only = request.public_only || !caller.may_act_for(&developer);
        let before = (request.before > 0).then_some(request.before);
        self.feedback.page(&id, before, public_only).await.map(Response::new).map_err(to_status)
    }

    async fn count_feedback(
        &self,
        request: Request<CountFeedbackRequest>,
    ) -> Answer<CountFeedbackResponse> {
        self.access.open(request).await?;
        let thumbs = self.feedback.counts().await.map_err(to_status)?;
        Ok(Response::new(CountFeedbackResponse { thumbs }))
    }
}
