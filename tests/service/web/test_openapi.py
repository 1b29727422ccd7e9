"""Schemathesis sends what the OpenAPI document allows, and what it forbids."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks


@pytest.mark.usefixtures("filled")
def test_no_request_gives_a_server_error_or_an_undocumented_answer(url):
    schema = schemathesis.openapi.from_url(f"{url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) == 14
    conformance = [
        checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]

    for operation in operations:
        cases = operation.as_strategy()
        if operation.path_parameters or operation.query:
            cases |= operation.as_strategy(GenerationMode.NEGATIVE)
        is_rich = bool(operation.query or operation.body)

        @settings(
            max_examples=60 if is_rich else 12,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(cases, st.sampled_from([1, 2, 3, 4, None]))
        def conforms(case, stored_id):
            if stored_id and "id" in case.path_parameters:  # a drawn id is seldom a stored one
                case.path_parameters["id"] = stored_id
            case.validate_response(case.call(), checks=conformance)

        conforms()
