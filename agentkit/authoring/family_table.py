"""This table says what each family of models takes. `Family`, in families.py, describes the facts.

Every row that fits a model applies, and a later row wins. `match` is searched for in the name, in lower case. Its `{v}`
stands for a version such as 4, 4.5 or 4-5, and `since` is the first version that the row holds for. A row with `host`
holds only on that service. Windows are those of the package genai-prices. An open model has none: its server decides.
A row with `since` also holds for versions that came after its source, until a later row says otherwise.

A group's rows are tried only on a name that has the group's pattern, which spares compiling all the others.
"""

from typing import Any, NamedTuple

_OPENAI_MODELS = "https://developers.openai.com/api/docs/models"
_OPENAI_REASONING = "https://developers.openai.com/api/docs/guides/reasoning"
_CLAUDE_DOCS = "https://platform.claude.com/docs/en"
_GEMINI_DOCS = "https://ai.google.dev/gemini-api/docs"
_PYDANTIC_AI = "https://github.com/pydantic/pydantic-ai"
_LITELLM = "https://github.com/BerriAI/litellm, model_prices_and_context_window.json"


class Row(NamedTuple):
    match: str
    source: str
    since: str | None
    host: str | None
    facts: dict[str, Any]


def _row(match: str, source: str, *, since: str | None = None, host: str | None = None, **facts: Any) -> Row:
    return Row(match, source, since, host, facts)


GROUPS = {
    "gpt|o[1-9]": [
        _row("(?<![a-z])(chat)?gpt-({v}|35-|chat-)|(^|[/:])o[1-9](-|$)", _OPENAI_MODELS, maker="openai"),
        _row("(?<![a-z])(chat)?gpt-[34]", _OPENAI_REASONING, efforts=()),
        _row("gpt-4o|gpt-4-turbo", _OPENAI_MODELS, context_tokens=128_000),
        _row("(^|[/:])o[1-9](-|$)", _OPENAI_REASONING, sampling="never", efforts=("low", "medium", "high")),
        _row(
            "(?<![a-z])gpt-{v}",
            _OPENAI_REASONING,
            since="5.0",
            sampling="unless_reasoning",
            reasons=True,
            efforts=("minimal", "low", "medium", "high"),
        ),
        _row(
            "(?<![a-z])gpt-{v}",
            f"{_PYDANTIC_AI}, profiles/openai.py; https://github.com/bolna-ai/bolna/pull/852",
            since="5.1",
            reasons=False,
            efforts=("none", "low", "medium", "high"),
        ),
        _row("(?<![a-z])gpt-{v}", f"{_PYDANTIC_AI}, profiles/openai.py", since="5.5", reasons=True),
        _row(
            "(?<![a-z])gpt-{v}",
            "https://github.com/openai/openai-openapi/issues/541; https://github.com/BerriAI/litellm/pull/34569",
            since="5.4",
            chat_tools=False,
        ),
        _row(
            "(?<![a-z])gpt-{v}",
            f"{_PYDANTIC_AI}, profiles/openai.py, up to 6.3",
            since="6.0",
            efforts=("low", "medium", "high"),
        ),
        _row(
            r"gpt-6-(sol|luna)|gpt-6\.1-terra",
            f"{_PYDANTIC_AI}, profiles/openai.py",
            efforts=("none", "low", "medium", "high"),
        ),
        _row(
            r"gpt-5(\.1)?-codex",
            "https://github.com/bolna-ai/bolna/pull/852",
            reasons=True,
            efforts=("low", "medium", "high"),
        ),
        _row(r"gpt-5\.\d-pro", _OPENAI_MODELS, reasons=True, efforts=("medium", "high")),
        _row("gpt-5-pro", f"{_PYDANTIC_AI}, profiles/openai.py", efforts=("high",)),
        _row(
            r"gpt-5\.\d-chat|gpt-chat-",
            f"{_PYDANTIC_AI}, profiles/openai.py",
            sampling="never",
            efforts=("medium",),
        ),
        _row("gpt-5-chat", f"{_PYDANTIC_AI}, profiles/openai.py", reasons=False, efforts=()),
        _row(
            "gpt-oss",
            "https://console.groq.com/docs/reasoning",
            host="groq",
            efforts=("low", "medium", "high"),
        ),
    ],
    "claude": [
        _row(
            "claude",
            f"{_CLAUDE_DOCS}/build-with-claude/structured-outputs; the API's refusal of a property's key",
            maker="anthropic",
            most_temperature=1,
            property_names="[a-zA-Z0-9_.-]{1,64}",
            most_unions=16,
            most_optional=24,
            sampling="unless_reasoning",
            output_schema=True,
            max_output_tokens=8192,
            context_tokens=200_000,
        ),
        _row(
            "claude-([a-z]+-)?{v}",
            f"{_CLAUDE_DOCS}/build-with-claude/extended-thinking",
            thinking="budget",
            output_schema=False,
            max_output_tokens=4096,
        ),
        _row(
            r"claude-3-(5-)?[a-z]|claude-3\.5",
            f"{_CLAUDE_DOCS}/build-with-claude/extended-thinking",
            efforts=(),
        ),
        _row(
            "claude-([a-z]+-)?{v}",
            f"{_CLAUDE_DOCS}/about-claude/models/overview",
            since="3.5",
            max_output_tokens=8192,
        ),
        _row(
            "claude-([a-z]+-)?{v}",
            f"{_CLAUDE_DOCS}/about-claude/models/overview",
            since="3.7",
            max_output_tokens=32_000,
        ),
        _row(
            "claude-([a-z]+-)?{v}",
            f"{_CLAUDE_DOCS}/build-with-claude/structured-outputs",
            since="4.5",
            output_schema=True,
        ),
        _row(
            "claude-([a-z]+-)?{v}",
            f"{_CLAUDE_DOCS}/build-with-claude/thinking",
            since="4.6",
            thinking="effort",
            efforts=("none", "low", "medium", "high"),
            context_tokens=1_000_000,
        ),
        _row("claude-([a-z]+-)?{v}", f"{_PYDANTIC_AI}, profiles/anthropic.py", since="4.7", sampling="never"),
        _row(
            "claude-([a-z]+-)?{v}|claude-mythos",
            f"{_CLAUDE_DOCS}/build-with-claude/thinking",
            since="5.0",
            sampling="never",
            efforts=("low", "medium", "high"),
            max_output_tokens=32_000,
        ),
        _row(
            r"claude-((opus|sonnet)-5([-.]0)?(?![-.]?\d{1,2}(?!\d))|(haiku|sonnet)-5[-.]5(?!\d))",
            f"{_CLAUDE_DOCS}/build-with-claude/thinking",
            efforts=("none", "low", "medium", "high"),
        ),
        _row(
            r"claude-sonnet-5[-.]5(?!\d)",
            f"{_CLAUDE_DOCS}/build-with-claude/thinking",
            thinking_off="between_tools",
        ),
        _row(
            "claude-([a-z]+-)?{v}|claude-mythos-preview",
            f"{_PYDANTIC_AI}, profiles/anthropic.py, up to 5.6. "
            "It allows Mythos Preview, which is asked in words to be safe.",
            since="5.1",
            forced_tools=False,
        ),
        _row(r"claude-haiku-5[-.]5(?!\d)", f"{_PYDANTIC_AI}, profiles/anthropic.py", forced_tools=True),
        _row("claude-mythos", _LITELLM, context_tokens=1_000_000),
    ],
    "gemini": [
        _row("gemini", f"{_GEMINI_DOCS}/structured-output", maker="google", const=False),
        _row(
            "gemini-{v}",
            f"{_GEMINI_DOCS}/thinking; {_GEMINI_DOCS}/google-search",
            thinking="budget",
            search_billing="prompt",
        ),
        _row(
            r"gemini-(1\.\d|2\.0)-(?!.*thinking)",
            "https://github.com/googleapis/js-genai/issues/681",
            efforts=(),
        ),
        _row(
            "gemini-{v}|gemini-[a-z-]+-latest",
            f"{_GEMINI_DOCS}/models; Vertex AI's refusal of 65,536 on some of them",
            since="2.5",
            max_output_tokens=65_535,
            context_tokens=1_000_000,
        ),
        _row(
            "gemini-{v}|gemini-[a-z-]+-latest",
            f"{_GEMINI_DOCS}/thinking; {_GEMINI_DOCS}/structured-output",
            since="3.0",
            thinking="effort",
            efforts=("minimal", "low", "medium", "high"),
            schema_with_tools=True,
            search_billing="query",
        ),
        _row("gemini-{v}|gemini-[a-z-]+-latest", f"{_GEMINI_DOCS}/models", since="3.6", sampling="never"),
        _row(
            "gemini-{v}|gemini-[a-z-]+-latest",
            f"{_GEMINI_DOCS}/thinking",
            since="3.7",
            efforts=("low", "medium", "high"),
        ),
        _row("gemini-{v}-pro", f"{_GEMINI_DOCS}/thinking", least_budget=128),
        _row("gemini-{v}-pro", f"{_GEMINI_DOCS}/thinking", since="3.0", efforts=("low", "medium", "high")),
        _row(r"gemini-3(\.0)?-pro", f"{_GEMINI_DOCS}/thinking", efforts=("low", "high")),
        _row(
            "gemini-helium",
            f"{_PYDANTIC_AI}, profiles/google.py",
            efforts=("minimal", "low", "medium", "high"),
            schema_with_tools=True,
        ),
        _row(r"gemini-2\.5-computer-use", _LITELLM, max_output_tokens=64_000, context_tokens=128_000),
        _row(r"gemini-2\.5-flash-image", f"{_PYDANTIC_AI}, profiles/google.py", efforts=()),
        _row(
            r"gemini-3\.1-flash(-lite)?-image",
            f"{_PYDANTIC_AI}, profiles/google.py and models/_google_common.py",
            efforts=("minimal", "high"),
        ),
        _row(
            "gemini-nano-banana",
            f"{_PYDANTIC_AI}, profiles/google.py and models/_google_common.py",
            efforts=("minimal", "medium", "high"),
        ),
        _row(
            "gemini-.*(image|tts|audio)",
            f"{_GEMINI_DOCS}/models",
            max_output_tokens=8192,
            context_tokens=32_768,
        ),
    ],
    # Open models, whose chat templates refuse some orders of roles on any server
    "gemma|stral|xtral|qw|deepseek|llama": [
        _row(
            "gemma",
            "The chat template of https://huggingface.co/google/gemma-3-27b-it",
            maker="google",
            alternating=True,
            late_system=False,
        ),
        _row("gemma", f"{_PYDANTIC_AI}, profiles/google.py", host="google", efforts=()),
        _row("gemma-4", f"{_PYDANTIC_AI}, profiles/google.py", host="google", efforts=("minimal", "high")),
        _row(
            "mistral|ministral|magistral|mixtral|codestral|devstral|pixtral|voxtral",
            "https://github.com/mistralai/mistral-common, protocol/instruct/validator.py; the models' chat templates",
            maker="mistral",
            alternating=True,
            late_system=False,
            user_after_result=False,
            efforts=(),
        ),
        _row(
            "mistral-(small|medium)|magistral",
            "https://docs.mistral.ai/capabilities/reasoning",
            efforts=("none", "high"),
        ),
        _row(
            r"mistral-(small|medium)-2[345]\d\d", "https://docs.mistral.ai/capabilities/reasoning", efforts=()
        ),
        _row(
            "mistral-large-(4|latest)",
            f"{_PYDANTIC_AI}, providers/mistral.py",
            efforts=("low", "medium", "high"),
        ),
        _row(
            "qwen|qwq",
            "The chat template of https://huggingface.co/Qwen/Qwen3.5-27B",
            maker="qwen",
            late_system=False,
        ),
        _row(
            r"qwen/qwen3(\.6)?-",
            "https://console.groq.com/docs/reasoning",
            host="groq",
            efforts=("none", "default"),
        ),
        _row("deepseek", "https://api-docs.deepseek.com", maker="deepseek"),
        _row(
            "deepseek-(reasoner|v4|flash)",
            f"{_PYDANTIC_AI}, providers/deepseek.py",
            host="deepseek",
            forced_tools=False,
        ),
        _row("(?<![a-z])llama", "https://www.llama.com/docs/model-cards-and-prompt-formats", maker="meta"),
    ],
    # Amazon Bedrock, whose Converse API has its own rules for each model
    "": [
        _row(
            "^(?!.*(claude|nova))",
            "https://docs.aws.amazon.com/bedrock/latest/APIReference/API_runtime_ToolChoice.html",
            host="bedrock",
            forced_tools=False,
        ),
        _row(
            "claude-([a-z]+-)?{v}|claude-mythos",
            f"{_LITELLM}. It also lists two models of 3.5, which go without.",
            since="3.7",
            host="bedrock",
            cache_points=True,
        ),
        _row(
            r"nova-(\d-)?(micro|lite|pro|premier)",
            "https://docs.aws.amazon.com/nova/latest/userguide/using-converse-api.html",
            host="bedrock",
            maker="amazon",
            efforts=(),
            cache_points=True,
        ),
        _row(
            "nova-[2-9]-",
            "https://docs.aws.amazon.com/nova/latest/nova2-userguide/using-converse-api.html",
            host="bedrock",
            efforts=("none", "low", "medium", "high"),
        ),
        _row(
            "gpt-oss",
            f"{_PYDANTIC_AI}, providers/bedrock.py",
            host="bedrock",
            maker="openai",
            efforts=("low", "medium", "high"),
            effort_field="reasoning_effort",
        ),
        _row(
            "(?<![a-z])gpt-{v}",
            f"{_PYDANTIC_AI}, providers/bedrock.py",
            since="5.6",
            host="bedrock",
            sampling="never",
            effort_field="reasoning.effort",
        ),
        _row(
            "grok",
            f"{_PYDANTIC_AI}, providers/bedrock.py",
            host="bedrock",
            sampling="never",
            efforts=("low", "medium", "high"),
            effort_field="reasoning.effort",
        ),
        _row(
            r"deepseek\.v3\.2|zai\.glm",
            f"{_PYDANTIC_AI}, providers/bedrock.py",
            host="bedrock",
            efforts=("none", "high"),
            effort_field="reasoning_effort",
        ),
        _row(
            r"zai\.glm-5\.3",
            f"{_PYDANTIC_AI}, providers/bedrock.py",
            host="bedrock",
            efforts=("low", "medium", "high"),
        ),
        _row(
            "qwen3-(?!coder)|qwq",
            f"{_PYDANTIC_AI}, providers/bedrock.py and its recordings",
            host="bedrock",
            efforts=("none", "low", "high"),
            effort_field="reasoning_config",
        ),
        _row(
            "(?<![a-z])llama|palmyra",
            f"{_PYDANTIC_AI}, providers/bedrock.py",
            host="bedrock",
            user_after_result=False,
        ),
    ],
}
