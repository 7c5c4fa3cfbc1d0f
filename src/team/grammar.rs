//! Every key of a team file: the shape of its value, and what it is for.

use crate::yaml::shape::Shape::{
    Any, Count, Duration, Either, Flag, List, Named, Number, Record as Of, Text, Word,
};
use crate::yaml::shape::{Key, Record, Shape};

/// The shape of a whole team file.
pub static TEAM: Shape = Of(&Record {
    noun: "a team file",
    keys: &[
        &[
            Key(
                "agents",
                Named(&Of(&AGENT)),
                "The agents, by name. The first one starts.",
            ),
            Key("tools", Named(&Of(&TOOL)), "Tools that agents can name."),
            Key(
                "mcp_servers",
                Named(&Of(&SERVER)),
                "MCP servers that agents can name.",
            ),
            Key(
                "mcpServers",
                Named(&Of(&SERVER)),
                "Another spelling of `mcp_servers`, so that a usual JSON file can be included.",
            ),
            Key(
                "providers",
                Named(&Of(&PROVIDER)),
                "Adds model providers, or changes the built-in ones.",
            ),
            Key(
                "include",
                List(&Text),
                "Files whose agents, tools, servers and providers join this team.",
            ),
            Key(
                "id",
                Text,
                "What the store knows the team by, wherever its file is. Default: the file's path.",
            ),
            Key("start", Text, "The agent that hears the first message."),
            Key("vars", FIELDS, "Values that each run is given, with --var."),
            Key(
                "state",
                FIELDS,
                "Fields that a session remembers. `set` writes them, and the model cannot.",
            ),
            Key(
                "timezone",
                Text,
                "The zone of `now` and `today`, such as Asia/Kolkata. Default: the system's.",
            ),
            Key(
                "examples",
                List(&Of(&EXAMPLES_FILE)),
                "CSV or JSON Lines files of example messages, with the columns `message` and `agent`.",
            ),
            Key(
                "embeddings",
                Text,
                "The model of routers and searches: a Hugging Face repository, a folder, `provider/name` or `none`.",
            ),
            Key(
                "env",
                Named(&Text),
                "Environment variables for each of the team's programs and Python modules.",
            ),
            Key(
                "messages",
                Of(&MESSAGES),
                "What a customer is told where no agent speaks.",
            ),
            Key("limits", Of(&LIMITS), "How far a run may go."),
            Key("check", Of(&CHECK), "Settings for `crumb-agents check`."),
            Key(
                "prices",
                Named(&Of(&PRICE)),
                "What a model costs, in place of its list price.",
            ),
            Key(
                "permissions",
                Of(&PERMISSIONS),
                "What the built-in tools may do.",
            ),
            Key(
                "workspace",
                Text,
                "The folder that file tools stay in. Default: the current one.",
            ),
        ],
        &MODEL,
        &CHECKS,
    ],
});

const APPROVAL_TIMEOUT: Key = Key(
    "approval_timeout",
    Duration,
    "How long a call waits for approval before it is rejected. Default: for ever.",
);

static MESSAGES: Record = Record {
    noun: "the messages",
    keys: &[&[
        Key("paused", Text, "While a call waits for approval."),
        Key("failed", Text, "When a run fails, or reaches a limit."),
        Key("escalated", Text, "When the conversation goes to a person."),
    ]],
};

/// The keys that an included file may have.
pub const INCLUDED: [&str; 6] = [
    "agents",
    "tools",
    "mcp_servers",
    "mcpServers",
    "providers",
    "include",
];

/// The keys that choose a model, which both a team and an agent may have.
static MODEL: [Key; 2] = [
    Key(
        "model",
        List(&Text),
        "`provider/name`, or a list of them to fall back through.",
    ),
    Key(
        "model_settings",
        Of(&MODEL_SETTINGS),
        "Settings sent with each request.",
    ),
];

static MODEL_SETTINGS: Record = Record {
    noun: "model settings",
    keys: &[&[
        Key("temperature", Number, "How freely the model samples."),
        Key("top_p", Number, "Nucleus sampling."),
        Key("max_tokens", Count, "The longest reply, in tokens."),
        Key(
            "tool_choice",
            Text,
            "`auto`, `required`, `none` or a tool's name. Reset once the agent has made a call.",
        ),
        Key(
            "parallel_tool_calls",
            Flag,
            "Whether one reply may hold several calls.",
        ),
        Key(
            "reasoning_effort",
            Text,
            "How hard a reasoning model thinks, such as `low` or `high`.",
        ),
        Key(
            "context_window",
            Count,
            "The tokens that the model can hold. Near it, older turns are summarised.",
        ),
        Key(
            "extra_body",
            Named(&Any),
            "Fields merged into each request.",
        ),
    ]],
};

static PROVIDER: Record = Record {
    noun: "a provider",
    keys: &[&[
        Key(
            "api",
            Word(&["responses", "chat", "anthropic"]),
            "The API that it speaks. A new provider's default is `chat`.",
        ),
        Key(
            "base_url",
            Text,
            "The address before `/responses`, `/chat/completions` or `/messages`.",
        ),
        Key("api_key", Text, "Its key, as `${NAME}`."),
        Key(
            "api_key_command",
            List(&Text),
            "A shell line, or a list of words, that prints a key. Run again after a 401.",
        ),
        Key("headers", Named(&Text), "Headers for each request."),
        Key(
            "retries",
            Count,
            "How often a passing fault is retried. Default 2.",
        ),
        Key(
            "timeout",
            Duration,
            "How long the server may send nothing but keep-alives. Default 5m.",
        ),
    ]],
};

static CHECK: Record = Record {
    noun: "the check settings",
    keys: &[&[Key(
        "allow",
        List(&Text),
        "Intended warnings, as `rule` or `rule(subject)`.",
    )]],
};

static PRICE: Record = Record {
    noun: "a price",
    keys: &[&[
        Key("input", Number, "US dollars a million input tokens."),
        Key(
            "cached",
            Number,
            "The same, for those read from a cache. Default: as `input`.",
        ),
        Key("output", Number, "US dollars a million output tokens."),
    ]],
};

static LIMITS: Record = Record {
    noun: "the limits",
    keys: &[&[
        Key(
            "max_turns",
            Count,
            "Model requests in one conversation, across handoffs. Default 10.",
        ),
        Key("max_depth", Count, "How deeply agents may nest. Default 5."),
        Key(
            "max_repeats",
            Count,
            "How often replies in a row may repeat a call that gives the same result. Default 2.",
        ),
        Key(
            "max_requests",
            Count,
            "Model requests in the whole run. Default 20 times the largest `max_turns`.",
        ),
        Key(
            "max_total_tokens",
            Count,
            "Input and output tokens in the whole run.",
        ),
        Key(
            "max_cost",
            Number,
            "US dollars for the whole run. Each model needs a price.",
        ),
        Key(
            "timeout",
            Duration,
            "Working time of the whole run. A pause does not count.",
        ),
    ]],
};

static INSTRUCTIONS: Record = Record {
    noun: "the instructions' source",
    keys: &[
        &[
            Key("file", Text, "A path, relative to this file."),
            Key(
                "optional",
                Flag,
                "Leaves the file out if it does not exist.",
            ),
            Key(
                "raw",
                Flag,
                "Takes the file as it is, and not as a template. Default for an AGENTS.md.",
            ),
            Key("server", Text, "The MCP server that has the prompt."),
            Key("prompt", Text, "The prompt's name."),
            Key("args", Named(&Any), "The prompt's arguments."),
        ],
        &ACTION_KEYS,
    ],
};

static AGENT: Record = Record {
    noun: "an agent",
    keys: &[
        &[
            Key(
                "instructions",
                List(&Either(&[Text, Of(&INSTRUCTIONS)])),
                "The system prompt: templates, files and actions, or a server's prompt.",
            ),
            Key(
                "description",
                Text,
                "What it is for. Other agents read this to choose it.",
            ),
            Key(
                "handoff_description",
                Text,
                "Another spelling of `description`.",
            ),
            Key(
                "tools",
                List(&Either(&[Text, Of(&TOOL_IN_PLACE)])),
                "Its tools, by name or defined in place.",
            ),
            Key(
                "handoffs",
                List(&Either(&[Text, Of(&HANDOFF)])),
                "Agents that it may pass the conversation to.",
            ),
            Key(
                "mcp_servers",
                List(&Either(&[Text, Of(&SERVER_USE)])),
                "Servers whose tools it has.",
            ),
            Key(
                "skills",
                List(&Text),
                "Folders of skills, or of one skill, which it loads when it needs them.",
            ),
            Key(
                "output_schema",
                FIELDS,
                "The fields of its answer, which is then a JSON object.",
            ),
            Key(
                "tool_use_behavior",
                TOOL_USE_BEHAVIOR,
                "Whether a tool's result is the final answer.",
            ),
            Key(
                "max_turns",
                Count,
                "Replaces `limits.max_turns` for conversations that it starts.",
            ),
            Key(
                "examples",
                List(&Either(&[Text, Of(&EXAMPLES_FILE)])),
                "Messages that belong to it, or files with one a line. Routers learn from them.",
            ),
            Key(
                "router",
                Either(&[Flag, Of(&ROUTER)]),
                "Hands a message off with no model request, if it is like an agent's examples.",
            ),
            Key(
                "human",
                Flag,
                "Makes it a person: a handoff to it leaves the conversation to staff.",
            ),
            Key(
                "must_hand_off",
                Flag,
                "Makes it transfer instead of answering.",
            ),
            Key(
                "permissions",
                Of(&PERMISSIONS),
                "Its own rules, and a mode no wider than the run's.",
            ),
            Key(
                "steps",
                List(&Either(&STEP_FORMS)),
                "Agents and actions to run in a fixed order, in place of a model.",
            ),
        ],
        &MODEL,
        &CHECKS,
    ],
};

static EXAMPLES_FILE: Record = Record {
    noun: "a file of examples",
    keys: &[&[Key("file", Text, "A path, relative to this file.")]],
};

static ROUTER: Record = Record {
    noun: "a router",
    keys: &[&[
        Key(
            "precision",
            Number,
            "The share of its handoffs that should be right. Default 0.97; 0 takes every best match.",
        ),
        Key(
            "otherwise",
            Text,
            "The agent that gets the other messages, so that no model is asked.",
        ),
    ]],
};

static PERMISSIONS: Record = Record {
    noun: "the permissions",
    keys: &[&[
        Key(
            "mode",
            Word(&super::Mode::NAMES),
            "What the built-in tools may do where no rule says. Default `ask`.",
        ),
        Key(
            "allow",
            List(&Text),
            "Rules for calls that need no approval, such as `shell(git diff *)`.",
        ),
        Key(
            "ask",
            List(&Text),
            "Rules for calls that always need approval.",
        ),
        Key("deny", List(&Text), "Rules for calls that never run."),
        Key("shell_network", Flag, "Lets `shell` use the network."),
        Key(
            "shell_reads",
            List(&Text),
            "More folders that `shell` may read, such as a toolchain's.",
        ),
        Key(
            "allow_unsandboxed",
            Flag,
            "Lets an unapproved command run on a system with no sandbox.",
        ),
    ]],
};

/// The ways to write a step: as a name or as a mapping.
static STEP_FORMS: [Shape; 2] = [Text, Of(&STEP)];

static STEP: Record = Record {
    noun: "a step",
    keys: &[
        &[
            Key("agent", Text, "The agent to run."),
            Key(
                "parallel",
                List(&Either(&STEP_FORMS)),
                "Steps to run at once. Gives their outputs by name.",
            ),
            Key(
                "repeat",
                List(&Either(&STEP_FORMS)),
                "Steps to run again and again.",
            ),
            Key("until", Text, "The condition that ends a `repeat`."),
            Key("max", Count, "The most rounds of a `repeat`."),
            Key(
                "on_max",
                Word(&["fail", "continue"]),
                "Whether a `repeat` whose `until` never holds fails, or gives its last output.",
            ),
            Key(
                "when",
                Text,
                "A condition; the step is skipped unless it holds.",
            ),
            Key(
                "on_error",
                Word(&["fail", "skip"]),
                "Whether a failure fails the agent, or skips the step.",
            ),
            SET,
            SEARCH,
            RESULTS,
            PROPAGATE_SESSION,
            Key(
                "for_each",
                Any,
                "A list, or an expression that gives one. The step runs for each `item`, and \
                 gives a list.",
            ),
            Key(
                "input",
                Any,
                "A template of what the step gets. Default: the output of the step before.",
            ),
            Key("name", Text, "Its key in `outputs`."),
            Key(
                "idempotent",
                Flag,
                "Whether an interrupted action may simply run again.",
            ),
        ],
        &ACTION_KEYS,
    ],
};

const TOOL_USE_BEHAVIOR: Shape = Either(&[
    Word(&["run_llm_again", "stop_on_first_tool"]),
    Of(&Record {
        noun: "a list of final tools",
        keys: &[&[Key(
            "stop_at_tool_names",
            List(&Text),
            "The tools whose result is the final answer.",
        )]],
    }),
]);

static HANDOFF: Record = Record {
    noun: "a handoff",
    keys: &[&[
        Key("to", Text, "The agent that takes over."),
        Key("tool_name", Text, "Replaces `transfer_to_<agent>`."),
        Key(
            "tool_description",
            Text,
            "Replaces the description that the model reads.",
        ),
        Key(
            "parameters",
            FIELDS,
            "What the model must say when it hands off.",
        ),
        Key(
            "on_handoff",
            Of(&ACTION),
            "Runs once, before the handoff. A failure stops it.",
        ),
        Key(
            "input_filter",
            Either(&[Word(&FILTERS), Of(&FILTER)]),
            "What the next agent sees of the conversation.",
        ),
        Key(
            "when",
            Text,
            "A condition; the handoff is offered only while it holds.",
        ),
        SET,
    ]],
};

/// The names of the built-in input filters.
const FILTERS: [&str; 2] = ["remove_all_tools", "last_user_message"];

static FILTER: Record = Record {
    noun: "an input filter",
    keys: &[
        &[Key(
            "keep_last",
            Count,
            "Keeps about this many messages, cut at a user's message.",
        )],
        &ACTION_KEYS,
    ],
};

/// The shape of an action that has no other keys.
pub static ACTION: Record = Record {
    noun: "an action",
    keys: &[&ACTION_KEYS],
};

/// The keys that say what kind of action it is.
pub const ACTION_KINDS: [&str; 6] = ["template", "command", "sh", "http", "python", "function"];

/// The other keys of an action.
pub const ACTION_SETTINGS: [&str; 6] = ["depends_on", "data", "inject", "env", "cwd", "timeout"];

/// The keys of an action, wherever one can be written.
static ACTION_KEYS: [Key; 12] = [
    Key(
        "template",
        Any,
        "Renders text, or a mapping of templates as JSON.",
    ),
    Key(
        "command",
        List(&Text),
        "A program and its arguments. It gets JSON on stdin; stdout is the result.",
    ),
    Key(
        "sh",
        Text,
        "A shell script. Arguments arrive on stdin and as `$ARG_NAME`.",
    ),
    Key(
        "http",
        Either(&[Text, Of(&HTTP)]),
        "An HTTP request, or the URL of a GET.",
    ),
    Key(
        "python",
        Text,
        "A Python function, as `file.py:function` or `package.module:function`.",
    ),
    Key(
        "function",
        Text,
        "A Rust function, by the name that the host program registered.",
    ),
    Key(
        "data",
        Any,
        "A table that templates see as `data`, in place or `{file:}`.",
    ),
    Key(
        "inject",
        Named(&Text),
        "Parameter: the Python object, or the function that makes one, as `file.py:name`.",
    ),
    DEPENDS_ON,
    ENV,
    CWD,
    Key("timeout", Duration, "How long it may take. Default 60s."),
];

/// The `depends_on` of an action or a server.
const DEPENDS_ON: Key = Key(
    "depends_on",
    List(&Text),
    "Files or folders that it reads. A recording is stale once one of them changes.",
);

/// The `env` of a program, whether it is an action or a server.
const ENV: Key = Key(
    "env",
    Named(&Text),
    "Environment variables for the program.",
);

/// The `cwd` of a program, whether it is an action or a server.
const CWD: Key = Key(
    "cwd",
    Text,
    "The program's working folder. Default: this file's.",
);

/// The `set` of a tool, a handoff or a step.
const SET: Key = Key(
    "set",
    Named(&Any),
    "Fields of `state` to write after a success. Their templates see `args` and `result`.",
);

/// The `search` of a tool or a step.
const SEARCH: Key = Key(
    "search",
    List(&Text),
    "Folders, files or globs of Markdown, text, HTML and PDF to search.",
);

/// The `results` of a search.
const RESULTS: Key = Key(
    "results",
    Count,
    "How many passages a search gives. Default 5.",
);

/// The `propagate_session` of an agent as a tool, a step or a guardrail.
const PROPAGATE_SESSION: Key = Key(
    "propagate_session",
    Flag,
    "Lets it see the conversation so far.",
);

static A2A: Record = Record {
    noun: "a remote agent",
    keys: &[&[
        Key("url", Text, "Its address, or that of its agent card."),
        Key("headers", Named(&Text), "Headers for each request."),
    ]],
};

static HTTP: Record = Record {
    noun: "an HTTP request",
    keys: &[&[
        Key(
            "method",
            Word(&[
                "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "get", "post", "put", "patch",
                "delete", "head",
            ]),
            "Default GET, or POST with `json`.",
        ),
        Key("url", Text, "Values in it are percent-encoded."),
        Key("headers", Named(&Text), "Its headers."),
        Key(
            "query",
            Named(&Any),
            "Its query. Default for a GET: the arguments.",
        ),
        Key(
            "json",
            Any,
            "Its body. Default for other methods: the arguments.",
        ),
    ]],
};

static TOOL: Record = Record {
    noun: "a tool",
    keys: &[&TOOL_KEYS, &ACTION_KEYS, &AS_TOOL_KEYS],
};

/// A tool that is defined inside an agent's list, and so needs a `name`.
static TOOL_IN_PLACE: Record = Record {
    noun: "a tool",
    keys: &[
        &[Key("name", Text, "The name that the model calls.")],
        &TOOL_KEYS,
        &ACTION_KEYS,
        &AS_TOOL_KEYS,
    ],
};

static TOOL_KEYS: [Key; 16] = [
    Key("description", Text, "What the model reads about it."),
    Key(
        "parameters",
        FIELDS,
        "Its arguments: names with a type or a JSON Schema each.",
    ),
    Key(
        "bind",
        Named(&Any),
        "Arguments that the model neither sees nor sets.",
    ),
    Key(
        "needs_approval",
        Either(&[Flag, Text]),
        "`true`, or a condition under which a person must approve.",
    ),
    APPROVAL_TIMEOUT,
    Key(
        "when",
        Text,
        "A condition; the tool is offered only while it holds.",
    ),
    SET,
    Key(
        "retries",
        Count,
        "How often a failed call is tried again. Default 0.",
    ),
    Key(
        "idempotent",
        Flag,
        "Whether a call with an unknown outcome may simply run again.",
    ),
    Key(
        "on_error",
        Text,
        "A template of what the model is told, which sees `error`; or `fail`.",
    ),
    Key(
        "max_output",
        Count,
        "The longest result, in bytes. Default 100000.",
    ),
    SEARCH,
    RESULTS,
    Key("as_tool", Text, "An agent to run as this tool."),
    Key(
        "hosted",
        Either(&[Text, Named(&Any)]),
        "A tool that the provider runs: a name, or `{type, ...options}`.",
    ),
    Key(
        "a2a",
        Either(&[Text, Of(&A2A)]),
        "A remote A2A agent: its URL, or `{url, headers}`.",
    ),
];

/// The keys that only a tool with `as_tool` may have.
pub static AS_TOOL_KEYS: [Key; 6] = [
    Key(
        "arg_name",
        Text,
        "The name of its one argument. Default `input`.",
    ),
    Key(
        "arg_description",
        Text,
        "What the model reads about that argument.",
    ),
    Key(
        "input_builder",
        Either(&[Text, Of(&ACTION)]),
        "Turns the arguments into the agent's message.",
    ),
    Key(
        "output_extractor",
        Either(&[Text, Of(&ACTION)]),
        "Turns the agent's run into the result.",
    ),
    PROPAGATE_SESSION,
    Key("max_turns", Count, "The agent's turns in each call."),
];

static SERVER: Record = Record {
    noun: "an MCP server",
    keys: &[&[
        Key(
            "command",
            List(&Text),
            "The program that serves over stdio.",
        ),
        Key("args", List(&Text), "More arguments for the program."),
        DEPENDS_ON,
        ENV,
        CWD,
        Key("url", Text, "The address of a server over streamable HTTP."),
        Key("headers", Named(&Text), "Headers for each request."),
        Key(
            "oauth",
            Either(&[Flag, Of(&OAUTH)]),
            "Settings for `login`, where the server needs any.",
        ),
        Key(
            "resources",
            Flag,
            "Lets its agents list and read its resources.",
        ),
        Key(
            "type",
            Word(&["stdio", "http", "streamable-http", "streamableHttp", "sse"]),
            "As in an `mcpServers` file. Not needed.",
        ),
        Key(
            "disabled",
            Flag,
            "As in an `mcpServers` file. It must be false.",
        ),
        Key("description", Text, "As in an `mcpServers` file. Not used."),
        Key(
            "autoApprove",
            List(&Text),
            "As in an `mcpServers` file. Not used: see `needs_approval`.",
        ),
        Key(
            "alwaysAllow",
            List(&Text),
            "As in an `mcpServers` file. Not used: see `needs_approval`.",
        ),
        Key("tools", List(&Text), "The only tools that agents get."),
        Key(
            "timeout",
            Duration,
            "How long starting, or one call, may take. Default 60s.",
        ),
        Key(
            "needs_approval",
            Either(&[Flag, Named(&Text), Text, List(&Text)]),
            "`true`, tools, or tool: condition.",
        ),
        APPROVAL_TIMEOUT,
        Key(
            "idempotent",
            Either(&[Flag, Named(&Flag), Text, List(&Text)]),
            "`true`, tools, or tool: true.",
        ),
        Key(
            "bind",
            Named(&Any),
            "Argument: value, for every tool that has the argument.",
        ),
        Key(
            "set",
            Named(&Named(&Any)),
            "Tool: the fields of `state` that it writes after a success.",
        ),
    ]],
};

static OAUTH: Record = Record {
    noun: "the OAuth settings",
    keys: &[&[
        Key("client_id", Text, "A client that is registered already."),
        Key("client_secret", Text, "That client's secret, as `${NAME}`."),
        Key(
            "client_metadata_url",
            Text,
            "The address of a client ID metadata document.",
        ),
        Key(
            "scopes",
            List(&Text),
            "Replaces the scopes that the server asks for.",
        ),
        Key(
            "port",
            Count,
            "The port of `http://127.0.0.1:PORT/callback`. Default: any free one.",
        ),
    ]],
};

static SERVER_USE: Record = Record {
    noun: "an agent's server",
    keys: &[&[
        Key("name", Text, "The server."),
        Key("tools", List(&Text), "The only tools that this agent gets."),
    ]],
};

/// The keys for guardrails and hooks, which both a team and an agent may have.
static CHECKS: [Key; 3] = [
    Key(
        "input_guardrails",
        List(&Of(&GUARDRAIL)),
        "Checks on a message, before any model or tool sees it.",
    ),
    Key(
        "output_guardrails",
        List(&Of(&GUARDRAIL)),
        "Checks on an answer, before anyone sees it.",
    ),
    Key("hooks", Of(&HOOKS), "Actions at fixed points of a run."),
];

static GUARDRAIL: Record = Record {
    noun: "a guardrail",
    keys: &[
        &[
            Key("name", Text, "What to call it in the trace."),
            Key("message", Text, "What to say when it trips."),
            Key("pattern", Text, "A regular expression; a match trips it."),
            Key("agent", Text, "An agent that answers `{tripwire, reason}`."),
            Key(
                "trip_when",
                Text,
                "A condition over the judge's `output`, for a verdict with its own fields.",
            ),
            PROPAGATE_SESSION,
            Key(
                "parallel",
                Flag,
                "Runs an input guardrail at the same time as the agent's first request.",
            ),
        ],
        &ACTION_KEYS,
    ],
};

static HOOKS: Record = Record {
    noun: "the hooks",
    keys: &[&[
        Key(
            "before_tool",
            List(&Of(&TOOL_HOOK)),
            "May allow, deny, ask about or change a call.",
        ),
        Key(
            "after_tool",
            List(&Of(&TOOL_HOOK)),
            "May replace or withhold a result.",
        ),
        Key(
            "before_finish",
            List(&Of(&ACTION)),
            "A failure sends the agent back to work.",
        ),
        Key(
            "on_pause",
            List(&Of(&ACTION)),
            "Gets the result object when a run pauses.",
        ),
        Key(
            "on_end",
            List(&Of(&ACTION)),
            "Gets the result object when a run ends.",
        ),
    ]],
};

static TOOL_HOOK: Record = Record {
    noun: "a hook",
    keys: &[
        &[Key(
            "tools",
            List(&Text),
            "The tools it covers; `*` matches any text. Default: all.",
        )],
        &ACTION_KEYS,
    ],
};

/// Either names with a type each, or a whole JSON Schema. The loader tells which, and checks it
/// against [`FIELD`].
const FIELDS: Shape = Named(&Any);

/// The names of JSON Schema's types.
pub const TYPE_NAMES: [&str; 7] = [
    "string", "integer", "number", "boolean", "array", "object", "null",
];

const TYPES: Shape = Word(&TYPE_NAMES);

/// The shape of one field's schema: a type's name, a boolean or a JSON Schema.
pub static FIELD: Shape = Either(&FIELD_FORMS);

static FIELD_FORMS: [Shape; 3] = [TYPES, Flag, Of(&JSON_SCHEMA)];

/// The keywords that a field's schema may use.
pub static JSON_SCHEMA: Record = Record {
    noun: "a JSON Schema",
    keys: &[&[
        Key("type", List(&TYPES), ""),
        Key("optional", Flag, ""),
        Key("description", Text, ""),
        Key("title", Text, ""),
        Key("default", Any, ""),
        Key("examples", Any, ""),
        Key("enum", List(&Any), ""),
        Key("const", Any, ""),
        Key("format", Text, ""),
        Key("pattern", Text, ""),
        Key("minimum", Number, ""),
        Key("maximum", Number, ""),
        Key("exclusiveMinimum", Number, ""),
        Key("exclusiveMaximum", Number, ""),
        Key("multipleOf", Number, ""),
        Key("minLength", Count, ""),
        Key("maxLength", Count, ""),
        Key("minItems", Count, ""),
        Key("maxItems", Count, ""),
        Key("minProperties", Count, ""),
        Key("maxProperties", Count, ""),
        Key("uniqueItems", Flag, ""),
        Key("required", List(&Text), ""),
        Key("properties", Named(&FIELD), ""),
        Key("patternProperties", Named(&FIELD), ""),
        Key("$defs", Named(&FIELD), ""),
        Key("definitions", Named(&FIELD), ""),
        Key("items", Either(&FIELD_FORMS), ""),
        Key("contains", Either(&FIELD_FORMS), ""),
        Key("additionalProperties", Either(&FIELD_FORMS), ""),
        Key("unevaluatedProperties", Either(&FIELD_FORMS), ""),
        Key("propertyNames", Either(&FIELD_FORMS), ""),
        Key("not", Either(&FIELD_FORMS), ""),
        Key("if", Either(&FIELD_FORMS), ""),
        Key("then", Either(&FIELD_FORMS), ""),
        Key("else", Either(&FIELD_FORMS), ""),
        Key("prefixItems", List(&FIELD), ""),
        Key("anyOf", List(&FIELD), ""),
        Key("oneOf", List(&FIELD), ""),
        Key("allOf", List(&FIELD), ""),
        Key("dependentRequired", Named(&List(&Text)), ""),
        Key("deprecated", Flag, ""),
        Key("readOnly", Flag, ""),
        Key("$ref", Text, ""),
        Key("$id", Text, ""),
        Key("$schema", Text, ""),
        Key("$comment", Text, ""),
    ]],
};
