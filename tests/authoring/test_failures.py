import json

import pytest

from agentkit.authoring import classify_failure

QUOTA = "You exceeded your current quota, please check your plan and billing details."


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


def gemini(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "53s"}]
    return [error(QUOTA, code=429, status="RESOURCE_EXHAUSTED", details=details)]


@pytest.mark.parametrize(
    ("status", "body", "detail", "retryable"),
    [
        (429, error(QUOTA, type="insufficient_quota"), "quota_exceeded", False),
        (429, error(type="insufficient_quota", code="credit_balance_exhausted"), "billing_required", False),
        (429, error(QUOTA, code="rate_limit_exceeded"), "rate_limited", True),
        (429, gemini("RequestsPerMinutePerProject"), "rate_limited", True),
        (429, gemini("RequestsPerDayPerProject"), "quota_exceeded", False),
        (429, error("Request too large for m", code="rate_limit_exceeded"), "rate_limited", False),
        (402, b"", "billing_required", False),
        (400, error("Your credit balance is too low"), "billing_required", False),
        (400, error(code="context_length_exceeded"), "context_overflow", False),
        (400, {"object": "error", "message": "The maximum context length is 8"}, "context_overflow", False),
        (500, error("Context size has been exceeded.", type="server_error"), "context_overflow", False),
        (400, error(details=[{"reason": "API_KEY_INVALID"}]), "authentication_rejected", False),
        (401, {"error": "Unauthorized"}, "authentication_rejected", False),
        (403, b"<html>\xff</html>", "permission_denied", False),
        (404, {"error": "model 'm' not found"}, "model_not_found", False),
        (404, error(code="DeploymentNotFound"), "model_not_found", False),
        (404, b"404 page not found", "endpoint_not_found", False),
        (400, error("m does not support tools"), "capability_not_supported", False),
        (400, error(code="content_filter"), "content_filtered", False),
        (422, {"detail": [{"msg": "Field required", "input": "invalid api key"}]}, "bad_request", False),
        (529, None, "service_unavailable", True),
        (None, error(code="503"), "service_unavailable", True),
        (None, error(type="invalid_request_error"), "bad_request", False),
    ],
)
def test_codes_decide_before_wording_and_wording_before_status(status, body, detail, retryable):
    found = classify_failure(body, status=status)
    assert (found.detail, found.retryable) == (detail, retryable)
    assert found.kind == ("unsupported" if detail == "model_not_found" else "integration")


@pytest.mark.parametrize(
    ("body", "headers", "wait"),
    [
        (b"", {"Retry-After": "2", "Retry-After-Ms": "1500"}, 1.5),
        (b"", {"Retry-After": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
        (gemini("PerMinute"), {}, 53),
        (error("Please try again in 1m3.5s."), {}, 63.5),
        (error("Please try again in 250ms."), {}, 0.25),
        (error("Please retry after 53 seconds."), {}, 53),
        (error("Try again in 2 minutes."), {}, 120),
        (error("Try again in 1 month."), {}, None),
        *((b"", {"Retry-After": value}, None) for value in ("soon", "-1", "nan", "inf")),
    ],
)
def test_the_wait_is_read_from_headers_or_body(body, headers, wait):
    assert classify_failure(body, status=429, headers=headers).retry_after == wait


def test_a_service_can_forbid_a_retry():
    assert not classify_failure(b"", status=500, headers={"X-Should-Retry": "false"}).retryable


def test_only_a_402_for_requests_in_flight_that_names_a_wait_is_retried():
    body, wait = (
        error(code=402, metadata={"limit_source": "openrouter_in_flight_budget"}),
        {"Retry-After": "2"},
    )
    found = classify_failure(body, status=402, headers=wait)
    assert (found.detail, found.retryable, found.retry_after) == ("rate_limited", True, 2)
    assert not classify_failure(body, status=402).retryable
    assert not classify_failure(error(code=402), status=402, headers=wait).retryable


def google(status, word, message="", **fields):
    return status, error(message, code=status, status=word, **fields)


def typed(status, kind, message="", **fields):
    return status, error(message, type=kind, **fields)


def numbered(status, message="", **fields):
    return status, error(message, code=status, **fields)


INVALID = "invalid_request_error"
PER_MINUTE = [{"violations": [{"quotaId": "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"}]}]
NO_ALLOWANCE = f"{QUOTA}\n* Quota exceeded for metric: generativelanguage.googleapis.com/requests, limit: 0"
SPEND_LIMITS = ("organization_spend", "project_spend", "organization_usage")

# By detail, then by service: (status, body).
ANSWERS = {
    "authentication_rejected": {
        "openai": [typed(401, INVALID, "Incorrect API key provided: sk-a***b", code="invalid_api_key")],
        "anthropic": [typed(401, "authentication_error", "invalid x-api-key")],
        "gemini": [
            google(400, "INVALID_ARGUMENT", "API key expired.", details=[{"reason": "API_KEY_INVALID"}]),
            google(403, "PERMISSION_DENIED", "Method doesn't allow unregistered callers"),
            google(403, "PERMISSION_DENIED", "Your API key was reported as leaked."),
        ],
        "ollama": [(401, {"error": "unauthorized"})],
        "llamacpp": [numbered(401, "Invalid API Key", type="authentication_error")],
        "openrouter": [numbered(401, "No auth credentials found")],
        "azure": [(401, error("Access denied", code=code)) for code in ("401", "Unauthorized")],
    },
    "permission_denied": {
        "openai": [
            typed(401, INVALID, "You must be a member of an organization to use the API."),
            typed(401, INVALID, code="ip_not_authorized"),
            typed(403, "request_forbidden", code="unsupported_country_region_territory"),
        ],
        "anthropic": [typed(403, "permission_error")],
        "gemini": [
            google(403, "PERMISSION_DENIED"),
            google(400, "FAILED_PRECONDITION", "User location is not supported for the API use."),
        ],
        "llamacpp": [numbered(403, type="permission_error")],
        "openrouter": [numbered(403, "Blocked by a guardrail")],
        "azure": [(401, error(code="PermissionDenied")), (403, error("Firewall rules", code="403"))],
    },
    "billing_required": {
        "anthropic": [typed(402, "billing_error"), typed(400, INVALID, "Your credit balance is too low")],
        "gemini": [
            google(402, "RESOURCE_EXHAUSTED"),
            google(400, "FAILED_PRECONDITION"),
            google(429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
        ],
        "openrouter": [numbered(402, "This request requires more credits, or fewer max_tokens.")],
    },
    "quota_exceeded": {
        "openai": [(429, error(code=f"{name}_limit_exceeded")) for name in SPEND_LIMITS],
        "anthropic": [
            typed(400, INVALID, "You have reached your specified API usage limits."),
            typed(429, "rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
        ],
        "gemini": [
            google(429, "RESOURCE_EXHAUSTED", NO_ALLOWANCE, details=PER_MINUTE),
            google(429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap."),
        ],
    },
    "rate_limited": {
        "openai": [(429, error(code="rate_limit_exceeded")), (429, error(code="slow_down"))],
        "anthropic": [typed(429, "rate_limit_error")],
        "gemini": [google(429, "RESOURCE_EXHAUSTED", QUOTA, details=each) for each in (PER_MINUTE, [])],
        "ollama": [(429, {"error": "too many requests"})],
        "openrouter": [numbered(429)],
        "azure": [(429, error("You have exceeded the token rate limit. Retry after 6 seconds.", code="429"))],
    },
    "service_unavailable": {
        "openai": [typed(503, "service_unavailable_error", code="server_is_overloaded")],
        "anthropic": [
            typed(529, "overloaded_error"),
            typed(None, "overloaded_error"),
            typed(500, "api_error"),
        ],
        "gemini": [google(503, "UNAVAILABLE", "The model is overloaded."), google(500, "INTERNAL")],
        "ollama": [(503, {"error": "server busy, please try again"}), (502, {"error": "unreachable"})],
        "llamacpp": [numbered(503, "Loading model", type="unavailable_error")],
        "openrouter": [numbered(502), numbered(503)],
        "azure": [(503, error(code="ServiceUnavailable"))],
    },
    "remote_deadline_exceeded": {"gemini": [google(504, "DEADLINE_EXCEEDED")], "openrouter": [numbered(408)]},
    "context_overflow": {
        "openai": [typed(400, INVALID, "Your input exceeds the context window of this model.")],
        "anthropic": [typed(400, INVALID, "prompt is too long: 9 > 8"), typed(413, "request_too_large")],
        "gemini": [google(400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum (8).")],
        "ollama": [(400, {"error": "the prompt is longer than the context length"})],
        "vllm": [numbered(400, "This model's maximum context length is 8", type="BadRequestError")],
        "llamacpp": [numbered(400, type="exceed_context_size_error", n_ctx=8)],
        "openrouter": [numbered(400, metadata={"error_type": "context_length_exceeded"})],
    },
    "model_not_found": {
        "openai": [typed(404, INVALID, code="model_not_found")],
        "anthropic": [typed(404, "not_found_error", "model: m")],
        "gemini": [google(404, "NOT_FOUND", "models/m is not found for API version v1beta")],
        "ollama": [(404, {"error": 'model "m" not found, try pulling it first'})],
        "vllm": [numbered(404, "The model `m` does not exist.", type="NotFoundError")],
        "llamacpp": [numbered(404, "model is not found", type="not_found_error")],
        "openrouter": [numbered(400, "m is not a valid model ID")],
    },
    "capability_not_supported": {
        "gemini": [google(400, "INVALID_ARGUMENT", "Function calling is not enabled for models/m")],
        "ollama": [(400, {"error": f'"m" does not support {what}'}) for what in ("thinking", "generate")],
        "vllm": [numbered(400, '"auto" tool choice requires --enable-auto-tool-choice')],
        "llamacpp": [numbered(501, type="not_supported_error")],
        "openrouter": [
            numbered(404, f"No endpoints found that support {x}") for x in ("tool use", "image input")
        ],
    },
    "content_filtered": {"openrouter": [numbered(403, "m requires moderation. Your input was flagged")]},
    "bad_request": {
        "openai": [typed(400, INVALID, "Unsupported parameter: 'max_tokens'", code="unsupported_parameter")],
        "anthropic": [typed(400, INVALID, "The block is bound to a different conversation.")],
        "gemini": [google(400, "FAILED_PRECONDITION", "The File f is not in an ACTIVE state")],
    },
}


@pytest.mark.parametrize(
    ("detail", "status", "body"),
    [
        pytest.param(detail, *answer, id=f"{service}-{detail}")
        for detail, services in ANSWERS.items()
        for service, answers in services.items()
        for answer in answers
    ],
)
def test_a_failure_means_the_same_from_every_service(detail, status, body):
    found = classify_failure(json.dumps(body).encode(), status=status)
    passes = detail in ("rate_limited", "service_unavailable", "remote_deadline_exceeded")
    assert (found.detail, found.retryable) == (detail, passes)
    if isinstance(body["error"], dict) and body["error"].get("code") == status:  # as inside a stream
        assert classify_failure(body).detail == detail
