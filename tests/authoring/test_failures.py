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
        (402, error(metadata={"limit_source": "openrouter_in_flight_budget"}), "rate_limited", True),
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
