# The gateway serves this as /openapi.json, and adds the sampling parameters, and each schema named `tiltyard.*` from proto/.
openapi: 3.1.0
info:
  title: Tiltyard
  description: Submits, follows, talks to and rates chat models.
security: [{ bearer: [] }, { developerKey: [] }]

paths:
  /healthz:
    get:
      operationId: health
      tags: [Platform]
      summary: Whether the deployment manager answers
      security: []
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: object } }
        default: { $ref: "#/components/responses/Error" }
  /openapi.json:
    get:
      operationId: describe
      tags: [Platform]
      summary: This document
      security: []
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: object } }
        default: { $ref: "#/components/responses/Error" }
  /me:
    get:
      operationId: identify
      tags: [Platform]
      summary: Whose key this is, and what needs none
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/Identity" } }
        default: { $ref: "#/components/responses/Error" }
  /sign-in:
    post:
      operationId: signIn
      tags: [Platform]
      summary: Gives an admin's key for the code of a sign-in link, once
      security: [{}]
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, required: [code], properties: { code: { type: string } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.gateway.v1.SignInResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /sign-out:
    post:
      operationId: signOut
      tags: [Platform]
      summary: Revokes the caller's key, if a sign-in link gave it
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: object } }
        default: { $ref: "#/components/responses/Error" }
  /presets:
    get:
      operationId: listPresets
      tags: [Submissions]
      summary: The named formatters, and the default generation parameters
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/Presets" } }
        default: { $ref: "#/components/responses/Error" }
  /names:
    get:
      operationId: nameModels
      tags: [Submissions]
      summary: Each model's name and version, and the settings in which it differs from its siblings
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { name: models, in: query, required: true, schema: { type: string }, description: "Up to 100 ids, separated by commas" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.gateway.v1.NameModelsResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /models/submit:
    post:
      operationId: submit
      tags: [Submissions]
      summary: Submits a model
      description: >-
        The body is read as a spec file is, so it may also be YAML or TOML. A rejection gives every reason,
        one a line.
      parameters:
        - { name: dry_run, in: query, schema: { type: boolean }, description: "Checks the spec and the small files of the models, and stores nothing" }
        - { name: developer_uid, in: query, schema: { type: string }, description: "Whom an admin submits as" }
        - { name: Idempotency-Key, in: header, schema: { type: string }, description: "Requests with the same one make one submission" }
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Spec" } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/Submitted" } }
        default: { $ref: "#/components/responses/Error" }
  /models/submit_blend:
    post:
      operationId: submitBlend
      tags: [Submissions]
      summary: Submits a blend, for which a random member answers each turn
      description: It takes the parameters of /models/submit, and any body that that takes.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [submissions]
              properties:
                submissions: { type: array, items: { type: string }, minItems: 2, maxItems: 16 }
                model_name: { type: string }
                override: { type: object, description: "By a member's id, a formatter and generation_params" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/Submitted" } }
        default: { $ref: "#/components/responses/Error" }
  /models/submit_reward_blend:
    post:
      operationId: submitRewardBlend
      tags: [Submissions]
      summary: Refused, since Tiltyard has no such kind of submission
      responses:
        default: { $ref: "#/components/responses/Error" }
  /models/submit_routed_blend:
    post:
      operationId: submitRoutedBlend
      tags: [Submissions]
      summary: Refused, since Tiltyard has no such kind of submission
      responses:
        default: { $ref: "#/components/responses/Error" }
  /models/submit_function:
    post:
      operationId: submitFunction
      tags: [Submissions]
      summary: Refused, since Tiltyard has no such kind of submission
      responses:
        default: { $ref: "#/components/responses/Error" }
  /models/:
    get:
      operationId: listStatuses
      tags: [Submissions]
      summary: The status of each of the caller's submissions, by id
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: object, additionalProperties: { type: string } } }
        default: { $ref: "#/components/responses/Error" }
  /submissions:
    get:
      operationId: listRecords
      tags: [Submissions]
      summary: A page of records, from the newest back
      parameters:
        - { name: limit, in: query, schema: { type: integer }, description: "100 by default, and at most 1,000" }
        - { name: before, in: query, schema: { type: string }, description: "The next_before of the page before" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.admin.v1.ListResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}:
    get:
      operationId: getRecord
      tags: [Submissions]
      summary: The record, with the whole log
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { name: logs, in: query, schema: { type: boolean }, description: "false leaves the log out" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/RecordWithLog" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/history:
    get:
      operationId: getHistory
      tags: [Submissions]
      summary: The facts, oldest first
      parameters:
        - { $ref: "#/components/parameters/Id" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/History" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/scores:
    get:
      operationId: getScores
      tags: [Submissions]
      summary: The scores, with the replies and verdicts behind them
      parameters:
        - { $ref: "#/components/parameters/Id" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.admin.v1.ScoresResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/events:
    get:
      operationId: follow
      tags: [Submissions]
      summary: The log and the status, live
      description: >-
        Server-sent events, with JSON as their data. `line` is a line of the log, from the first on.
        `progress` is that of a transfer. `record` comes at the start and at each change of status or stage.
        `error` ends the stream.
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { name: Last-Event-ID, in: header, schema: { type: integer }, description: "Leaves out the lines up to this one" }
      responses:
        "200":
          description: Success
          content:
            text/event-stream: { schema: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/deactivate:
    post:
      operationId: deactivate
      tags: [Submissions]
      summary: Stops the model, and keeps its artifacts
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Reason" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: deactivateByGet
      tags: [Submissions]
      summary: The same, as Chaiverse's clients ask for it
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Reason" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/redeploy:
    post:
      operationId: redeploy
      tags: [Submissions]
      summary: Serves an inactive or failed model again
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Reason" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: redeployByGet
      tags: [Submissions]
      summary: The same, as Chaiverse's clients ask for it
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Reason" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/evaluate:
    post:
      operationId: evaluate
      tags: [Submissions]
      summary: Scores the model again
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Reason" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: evaluateByGet
      tags: [Submissions]
      summary: The same, as Chaiverse's clients ask for it
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Reason" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/teardown:
    post:
      operationId: teardown
      tags: [Submissions]
      summary: Stops the model, and deletes its artifacts
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Reason" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: teardownByGet
      tags: [Submissions]
      summary: The same, as Chaiverse's clients ask for it
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Reason" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/chat:
    post:
      operationId: chat
      tags: [Chat]
      summary: One turn, with every candidate
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { name: stream, in: query, schema: { type: boolean }, description: "Gives events: text while a single candidate is written, and then reply or error" }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - { $ref: "#/components/schemas/Conversation" }
                - properties: { card: { $ref: "#/components/schemas/Card" } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/ChatReply" } }
            text/event-stream: { schema: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /feedback/{id}:
    get:
      operationId: listFeedback
      tags: [Chat]
      summary: Thumbs, and the newest 1,000 conversations that they are about
      description: >-
        Anybody but the model's developer and admins gets only the public items.
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { name: before, in: query, schema: { type: integer }, description: "The next_before of the page before" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/FeedbackPage" } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: postFeedback
      tags: [Chat]
      summary: Thumbs up or down on a conversation
      description: >-
        It takes the place of any earlier one with the same bot_name, user_id and started_at.
      parameters:
        - { $ref: "#/components/parameters/Id" }
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Feedback" } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/FeedbackItem" } }
        default: { $ref: "#/components/responses/Error" }
  /ratings:
    get:
      operationId: getRatings
      tags: [Leaderboard]
      summary: Every rated or deployed model, best first
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Board" }
        - { $ref: "#/components/parameters/Judge" }
        - { $ref: "#/components/parameters/StartDate" }
        - { $ref: "#/components/parameters/EndDate" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/Ratings" } }
        default: { $ref: "#/components/responses/Error" }
  /ratings.csv:
    get:
      operationId: exportRatings
      tags: [Leaderboard]
      summary: The same rows as CSV
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Board" }
        - { $ref: "#/components/parameters/Judge" }
        - { $ref: "#/components/parameters/StartDate" }
        - { $ref: "#/components/parameters/EndDate" }
      responses:
        "200":
          description: Success
          content:
            text/csv: { schema: { type: string } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: exportSomeRatings
      tags: [Ratings]
      summary: The same of these models, in their order
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Board" }
        - { $ref: "#/components/parameters/Judge" }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [models]
              properties: { models: { type: array, items: { type: string } } }
      responses:
        "200":
          description: Success
          content:
            text/csv: { schema: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /ratings/head-to-head:
    get:
      operationId: getHeadToHead
      tags: [Leaderboard]
      summary: How some models have done against each other
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Board" }
        - { $ref: "#/components/parameters/Judge" }
        - { name: models, in: query, required: true, schema: { type: string }, description: "2 to 100 ids, separated by commas" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.arena.v1.HeadToHeadResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/ratings:
    get:
      operationId: getRatingHistory
      tags: [Leaderboard]
      summary: One model's rating over time
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Id" }
        - { $ref: "#/components/parameters/Board" }
        - { $ref: "#/components/parameters/Judge" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.arena.v1.RatingHistoryResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/promote:
    post:
      operationId: promote
      tags: [Leaderboard]
      summary: Makes it the champion until another is promoted. For admins
      parameters:
        - { $ref: "#/components/parameters/Id" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.arena.v1.PromoteResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/key:
    post:
      operationId: setEndpointKey
      tags: [Submissions]
      summary: Replaces an endpoint's key
      parameters:
        - { $ref: "#/components/parameters/Id" }
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, required: [api_key], properties: { api_key: { type: string } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/admit:
    post:
      operationId: admitEndpoint
      tags: [Submissions]
      summary: Lets an endpoint have other people's chats. For admins
      parameters:
        - { $ref: "#/components/parameters/Id" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
  /models/{id}/withdraw:
    post:
      operationId: withdrawEndpoint
      tags: [Submissions]
      summary: Ends an endpoint's admission. For admins
      parameters:
        - { $ref: "#/components/parameters/Id" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.status.v1.Record" } }
        default: { $ref: "#/components/responses/Error" }
  /champion/auto:
    post:
      operationId: endPromotion
      tags: [Leaderboard]
      summary: Leaves the title of champion to the votes again. For admins
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.arena.v1.PromoteResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /feedback/{id}/withdraw:
    post:
      operationId: withdrawFeedback
      tags: [Chat]
      summary: Takes back the thumb on one conversation
      parameters:
        - { $ref: "#/components/parameters/Id" }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [started_at]
              properties:
                bot_name: { type: string }
                user_id: { type: string }
                started_at: { type: string, format: date-time }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: object } }
        default: { $ref: "#/components/responses/Error" }
  /leaderboard:
    get:
      operationId: getLeaderboard
      tags: [Leaderboard]
      summary: The rows by id, as Chaiverse's clients read them
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Board" }
        - { $ref: "#/components/parameters/Judge" }
        - { $ref: "#/components/parameters/StartDate" }
        - { $ref: "#/components/parameters/EndDate" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/RowsById" } }
        default: { $ref: "#/components/responses/Error" }
  /latest_leaderboard:
    get:
      operationId: getLatestLeaderboard
      tags: [Leaderboard]
      summary: The rows as Chaiverse's last clients read them
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { $ref: "#/components/parameters/Board" }
        - { $ref: "#/components/parameters/Judge" }
        - { $ref: "#/components/parameters/StartDate" }
        - { $ref: "#/components/parameters/EndDate" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/LatestLeaderboard" } }
        default: { $ref: "#/components/responses/Error" }
  /competitions:
    get:
      operationId: listCompetitions
      tags: [Leaderboard]
      summary: One competition, which never ends
      security: []
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: array, items: { type: object } } }
        default: { $ref: "#/components/responses/Error" }
  /experiments:
    get:
      operationId: listExperiments
      tags: [Experiments]
      summary: The caller's experiments, oldest first
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.experiments.v1.ListExperimentsResponse" } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: startExperiment
      tags: [Experiments]
      summary: Starts an experiment, or resumes the same one
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Comparison" } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.experiments.v1.Experiment" } }
        default: { $ref: "#/components/responses/Error" }
  /experiments/{id}:
    get:
      operationId: getExperiment
      tags: [Experiments]
      summary: Its standings, or its verdict
      parameters:
        - { $ref: "#/components/parameters/ExperimentId" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.experiments.v1.Experiment" } }
        default: { $ref: "#/components/responses/Error" }
  /experiments/{id}/report:
    get:
      operationId: getReport
      tags: [Experiments]
      summary: Its report, once it has finished
      parameters:
        - { $ref: "#/components/parameters/ExperimentId" }
      responses:
        "200":
          description: Success
          content:
            text/html: { schema: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /experiments/{id}/details:
    get:
      operationId: getReportDetails
      tags: [Experiments]
      summary: What its report has besides its verdict
      parameters:
        - { $ref: "#/components/parameters/ExperimentId" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.experiments.v1.ReportDetails" } }
        default: { $ref: "#/components/responses/Error" }
  /experiments/{id}/teardown:
    post:
      operationId: teardownExperiment
      tags: [Experiments]
      summary: Erases its chats, and tears down what it submitted
      parameters:
        - { $ref: "#/components/parameters/ExperimentId" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.experiments.v1.TeardownExperimentResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /cards:
    post:
      operationId: readCard
      tags: [Battles]
      summary: A character card of up to 12 MiB, as a small one that gives the same chats
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [card]
              properties: { card: { $ref: "#/components/schemas/Card" } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: object } }
        default: { $ref: "#/components/responses/Error" }
  /battles:
    post:
      operationId: startBattle
      tags: [Battles]
      summary: Two blind replies to one conversation
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - { $ref: "#/components/schemas/LoggedChat" }
                - properties:
                    card: { $ref: "#/components/schemas/Card" }
                    models: { type: array, items: { type: string }, description: The two submissions that an admin has meet }
                    voter: { type: string, description: The person for whom an admin starts it }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.arena.v1.StartBattleResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /battles/{id}/vote:
    post:
      operationId: vote
      tags: [Battles]
      summary: Votes, and reveals the models
      security: [{ bearer: [] }, { developerKey: [] }, {}]
      parameters:
        - { name: id, in: path, required: true, schema: { type: string }, description: "The battle_id" }
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Ballot" } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.arena.v1.VoteResponse" } }
        default: { $ref: "#/components/responses/Error" }
  /votes:
    post:
      operationId: castVotes
      tags: [Battles]
      summary: Counts a batch of an app's votes. For admins
      description: A batch may be sent again. A vote that cannot count is named in refused, and the rest count.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/VoteBatch" } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/tiltyard.arena.v1.VoteReceipt" } }
        default: { $ref: "#/components/responses/Error" }
  /v1/models:
    get:
      operationId: listModels
      tags: [OpenAI]
      summary: The caller's deployed models, and the champion
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/Models" } }
        default: { $ref: "#/components/responses/OpenAiError" }
  /v1/models/{id}:
    get:
      operationId: getModel
      tags: [OpenAI]
      summary: One of those
      parameters:
        - { $ref: "#/components/parameters/Id" }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { $ref: "#/components/schemas/Model" } }
        default: { $ref: "#/components/responses/OpenAiError" }
  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      tags: [OpenAI]
      summary: OpenAI's chat completion
      description: >-
        What the request leaves out is as in the submission's generation_params. A stream comes token by
        token when there is one candidate and no logprobs, and otherwise one piece for each choice. The
        answer's dropped says which old turns did not fit. If the system message and the latest turn do
        not, the error's code is context_length_exceeded. The model "arena" gives the two replies of a
        blind battle as its choices, and their battle_id. A model's thoughts come as reasoning_content.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/CompletionRequest" } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: object } }
            text/event-stream: { schema: { type: string } }
        default: { $ref: "#/components/responses/OpenAiError" }
  /v1/completions:
    post:
      operationId: createCompletion
      tags: [OpenAI]
      summary: OpenAI's text completion, with OpenAI's defaults and no formatter
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/TextCompletionRequest" } } }
      responses:
        "200":
          description: Success
          content:
            application/json: { schema: { type: object } }
            text/event-stream: { schema: { type: string } }
        default: { $ref: "#/components/responses/OpenAiError" }

components:
  securitySchemes:
    bearer: { type: http, scheme: bearer }
    developerKey: { type: apiKey, in: header, name: developer_key }

  parameters:
    Id: { name: id, in: path, required: true, schema: { type: string }, example: acme-chat-7b_v1 }
    ExperimentId: { name: id, in: path, required: true, schema: { type: string }, example: exp-3f9c01ab7e }
    Reason: { name: reason, in: query, schema: { type: string }, description: For the history }
    Board: { name: board, in: query, schema: { enum: [human, judged], default: human } }
    Judge:
      name: judge
      in: query
      schema: { type: string }
      description: Whose verdicts. It implies board=judged, which by itself is the board of the judge that counts
    StartDate:
      name: start_date
      in: query
      schema: { type: string, format: date-time }
      description: Leaves out the models that were submitted earlier
    EndDate:
      name: end_date
      in: query
      schema: { type: string, format: date-time }
      description: Leaves out the models that were submitted later

  responses:
    Error:
      description: A refusal or a failure
      content:
        application/json:
          schema:
            type: object
            required: [detail, code]
            properties:
              detail: { type: string, description: "The cause, then the remedy" }
              code: { type: string, description: "Stable, for programs to match on" }
    OpenAiError:
      description: The same in OpenAI's shape
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [message, type, code]
                properties: { message: { type: string }, type: { type: string }, code: { type: string } }

  schemas:
    Identity:
      type: object
      required: [developer_uid, admin, public]
      properties:
        developer_uid: { type: [string, "null"], description: Null for a guest }
        admin: { type: boolean }
        public: { type: array, items: { enum: [leaderboard, voting] } }
    Presets:
      type: object
      properties:
        formatters: { type: object, additionalProperties: { $ref: "#/components/schemas/tiltyard.events.v1.Formatter" } }
        generation_params: { $ref: "#/components/schemas/tiltyard.events.v1.GenerationParams" }
        sampling_labels: { type: object, additionalProperties: { type: string } }
    Spec:
      type: object
      oneOf: [{ required: [model_repo] }, { required: [endpoint] }, { required: [blend] }]
      properties:
        model_repo: { type: string, description: "A Hugging Face name, or a folder on the server" }
        revision: { type: string }
        model_name: { type: string }
        base_repo: { type: string, description: In place of the base that an adapter names }
        endpoint:
          type: object
          required: [url, model]
          properties: { url: { type: string }, model: { type: string }, api_key: { type: string } }
        blend: { type: array, items: { type: string }, minItems: 2, maxItems: 16 }
        override: { type: object, description: "By a member's id, a formatter and generation_params" }
        reward_repo: { type: string }
        reward_base_repo: { type: string }
        formatter: { $ref: "#/components/schemas/FormatterOrPreset" }
        reward_formatter: { $ref: "#/components/schemas/FormatterOrPreset" }
        generation_params: { $ref: "#/components/schemas/tiltyard.events.v1.GenerationParams" }
        quantization: { enum: [int8, int4, none] }
        platform: { type: string }
        hf_auth_token: { type: string, description: Erased once the models are stored }
    FormatterOrPreset:
      anyOf: [{ type: string }, { $ref: "#/components/schemas/tiltyard.events.v1.Formatter" }]
    Submitted:
      allOf:
        - { $ref: "#/components/schemas/tiltyard.status.v1.Record" }
        - type: object
          required: [submission_id, warnings]
          properties:
            warnings: { type: array, items: { type: string } }
            dry_run:
              anyOf: [{ $ref: "#/components/schemas/tiltyard.admin.v1.Inspection" }, { type: "null" }]
    RecordWithLog:
      allOf:
        - { $ref: "#/components/schemas/tiltyard.status.v1.Record" }
        - type: object
          properties:
            logs: { type: array, items: { $ref: "#/components/schemas/tiltyard.status.v1.LogEntry" } }
    History:
      type: object
      required: [facts]
      properties:
        facts:
          type: array
          items:
            type: object
            description: A tiltyard.events.v1.Fact, with its event's name as type and that event's fields
            required: [sequence, id, time, actor, type]
            properties:
              sequence: { type: integer }
              id: { type: string }
              time: { type: string, format: date-time }
              actor: { type: string }
              type: { type: string }
    Conversation:
      type: object
      properties:
        bot_name: { type: string, default: Bot }
        user_name: { type: string, default: You }
        memory: { type: string, description: Who the bot is }
        prompt: { type: string, description: An example of how it talks }
        chat_history: { type: array, items: { $ref: "#/components/schemas/tiltyard.admin.v1.ChatMessage" } }
        seed: { type: integer }
    LoggedChat:
      description: It is cut back to its user's last turn
      anyOf:
        - { $ref: "#/components/schemas/Conversation" }
        - { type: object, required: [messages], description: "OpenAI's form" }
        - { type: object, required: [conversations], description: "ShareGPT's form" }
        - { type: object, required: [prompt], description: "TRL's form" }
    Card:
      description: A character card, or its PNG in base64
      type: [object, string]
    Comparison:
      type: object
      required: [contenders]
      properties:
        contenders: { type: array, items: { type: [string, object], description: "A submission's id, or a spec" } }
        baseline: { type: [string, object], description: Likewise }
        set: { type: object, description: A value for each setting to change }
        vary: { type: object, additionalProperties: { type: array }, description: The values of each setting to vary }
        chats: { type: [array, string], items: { $ref: "#/components/schemas/LoggedChat" }, description: "Or a file of up to 32 MiB, in base64" }
        card: { $ref: "#/components/schemas/Card" }
        judge:
          type: [string, object]
          description: persona, a reward model, a submission's id, or an object with an endpoint and a rubric
        max_replies: { type: integer, default: 10000 }
    ChatReply:
      allOf:
        - { $ref: "#/components/schemas/tiltyard.admin.v1.ChatResponse" }
        - { type: object, required: [model_input, model_output], properties: { model_name: { type: string } } }
    Feedback:
      type: object
      required: [thumbs_up, chat_history]
      properties:
        thumbs_up: { type: boolean }
        text: { type: string }
        bot_name: { type: string, default: Bot }
        user_id: { type: string, description: The caller's name by default }
        started_at: { type: string, format: date-time }
        public: { type: boolean, default: false, description: Whether others may read it }
        chat_history:
          type: array
          items:
            type: object
            required: [sender, message]
            properties:
              sender: { type: string, description: "user, or the bot's name" }
              message: { type: string }
              deleted: { type: boolean, description: The user asked for another reply in its place }
              sent_at: { type: string, format: date-time }
    FeedbackItem:
      type: object
      required: [conversation_id, messages, model_name, text, thumbs_up, user_id, public]
      properties:
        feedback_id: { type: string, description: Only in the answer to a post }
        conversation_id: { type: string }
        model_name: { type: string }
        text: { type: string }
        thumbs_up: { type: boolean }
        user_id: { type: string }
        public: { type: boolean }
        messages:
          type: array
          items:
            type: object
            properties:
              content: { type: string }
              conversation_id: { type: string }
              message_id: { type: string }
              deleted: { type: boolean }
              sender: { type: object, properties: { name: { type: string }, uid: { type: string } } }
              sent_date: { type: string, description: In UTC }
    FeedbackPage:
      type: object
      required: [feedback, thumbs_up, thumbs_down]
      properties:
        feedback: { type: object, additionalProperties: { $ref: "#/components/schemas/FeedbackItem" } }
        thumbs_up: { type: integer }
        thumbs_down: { type: integer }
        next_before: { type: [integer, "null"] }
    Row:
      type: object
      description: It also has the record's names, sizes, status and scores, under the same names.
      required: [submission_id, developer_uid, status, celo_rating, num_battles]
      properties:
        submission_id: { type: string }
        rank: { type: [integer, "null"], description: Within its group }
        group: { type: [integer, "null"], description: Ratings compare only within a group }
        celo_rating: { type: [number, "null"] }
        celo_low: { type: [number, "null"], description: The low end of a 95% interval }
        celo_high: { type: [number, "null"] }
        elo_rating: { type: number, description: "On Chaiverse's routes: the rating, or 1000 without one" }
        num_battles: { type: integer }
        num_wins: { type: integer }
        num_ties: { type: integer }
        win_ratio: { type: [number, "null"] }
        latency_seconds: { type: [number, "null"], description: The median of the stress check }
        thumbs_up: { type: integer }
        thumbs_down: { type: integer }
        is_custom_reward: { type: boolean }
    RowsById: { type: object, additionalProperties: { $ref: "#/components/schemas/Row" } }
    Ratings:
      type: object
      required: [anchor, votes, rows]
      properties:
        anchor: { type: string, description: "What fixes the scale, in words" }
        votes: { type: integer }
        judge: { type: [string, "null"], description: The judge whose board this is }
        counting_judge: { type: [string, "null"], description: The judge whose verdicts may crown and retire }
        judges: { type: object, additionalProperties: { type: integer }, description: "On a judge's board, the verdicts of every judge" }
        agreement: { oneOf: [{ $ref: "#/components/schemas/tiltyard.arena.v1.Agreement" }, { type: "null" }], description: "How often the judge chooses as people did, on votes that it was not trained on" }
        agreement_summary: { type: [string, "null"], description: "That in words, or why it is not known" }
        champion: { type: [string, "null"], description: The same on every board }
        champion_reason: { type: string, description: "Why, or what is missing for there to be one" }
        rows: { type: array, items: { $ref: "#/components/schemas/Row" } }
    LatestLeaderboard:
      type: object
      properties:
        timestamp: { type: string, format: date-time }
        leaderboard_rows: { type: array, items: { $ref: "#/components/schemas/Row" } }
        leaderboard_dict: { $ref: "#/components/schemas/RowsById" }
    Ballot:
      type: object
      required: [winner]
      properties:
        winner: { enum: [a, b, tie] }
        voter: { type: string, description: The person for whom an admin votes }
    VoteBatch:
      type: object
      required: [votes]
      properties:
        feed: { type: string, default: app, description: "Each feed has its own voters, and its own ids for battles" }
        batch_id: { type: string, description: The receipt repeats it }
        votes: { type: array, minItems: 1, maxItems: 1000, items: { $ref: "#/components/schemas/AppVote" } }
    AppVote:
      type: object
      description: On a battle that the arena played, it has only the three required fields
      required: [battle_id, voter, winner]
      properties:
        battle_id: { type: string }
        voter: { type: string }
        winner: { enum: [a, b, tie] }
        model_a: { type: string }
        model_b: { type: string }
        played_at: { type: string, format: date-time, description: The same in every copy of the vote }
        chat: { $ref: "#/components/schemas/LoggedChat" }
        reply_a: { type: string }
        reply_b: { type: string }
    Model:
      type: object
      required: [id, object, created, owned_by]
      properties:
        id: { type: string }
        object: { const: model }
        created: { type: integer }
        owned_by: { type: string }
        submission_id: { type: string }
    Models:
      type: object
      properties:
        object: { const: list }
        data: { type: array, items: { $ref: "#/components/schemas/Model" } }
    CompletionRequest:
      allOf:
        - { $ref: "#/components/schemas/CompletionOptions" }
        - type: object
          required: [messages]
          properties:
            messages:
              type: array
              items:
                type: object
                required: [role]
                properties:
                  role: { enum: [system, developer, user, assistant, tool, function] }
                  content: { type: [string, array, "null"] }
                  name: { type: string, description: Who speaks }
            logprobs: { type: boolean }
            top_logprobs: { type: integer }
    TextCompletionRequest:
      allOf:
        - { $ref: "#/components/schemas/CompletionOptions" }
        - type: object
          required: [prompt]
          properties:
            prompt: { type: [string, array, "null"] }
            echo: { type: boolean }
            logprobs: { type: integer }
    CompletionOptions:
      type: object
      required: [model]
      properties:
        model: { type: string, description: "A submission's id, or champion" }
        logit_bias: { type: object, additionalProperties: { type: number } }
        stream: { type: boolean }
        stream_options: { type: object, properties: { include_usage: { type: boolean } } }
        "n": { type: integer }
        best_of: { type: integer }
        max_tokens: { type: integer }
        max_completion_tokens: { type: integer }
        stop: { type: [string, array] }
        seed: { type: integer }
