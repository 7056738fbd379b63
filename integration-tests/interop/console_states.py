"""Models that are deployed or on their way, and yet take no battles.

Further arguments: a model's folder, and the spec of an endpoint that never answers. The platform
runs a competition, and has a safety floor that the model does not reach.
"""

import json
import sys

from console import audit, call, chromium, control, deploy, expect_status, visit
from playwright.sync_api import expect

MODEL, ENDPOINT = sys.argv[3:]

unsafe = deploy({"model_repo": MODEL})
pending = call("/models/submit", json.loads(ENDPOINT))["submission_id"]
with chromium() as browser:
    page = visit(browser, f"submissions/{pending}")
    expect_status(page, "pending")
    expect(page.locator(".timeline [data-state=running]")).to_contain_text("Stress check")
    expect(page.get_by_text("Not eligible", exact=True)).to_have_count(0)
    expect(control(page, "Deactivate")).to_be_disabled()
    audit(page, "submission-pending")
    page.goto(f"/console/chat?model={pending}")
    expect(page.locator(".notice")).to_contain_text("prod v1 is pending")

    page.goto(f"/console/submissions/{unsafe}")
    expect_status(page, "under the safety floor")
    expect(page.get_by_text("Not eligible", exact=True)).to_be_visible()
    for path in ("submissions", "leaderboard"):
        page.goto(f"/console/{path}")
        expect(page.locator("tbody .badge.bad").last).to_have_text("under the safety floor")
        expect(page.locator(".badge.good")).to_have_count(0)
    audit(page, "leaderboard-unrated")
