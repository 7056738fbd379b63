"""Submits a model over NATS, follows its status, and tears it down over gRPC.

It knows Tiltyard from `proto/` alone, and needs nats-py, grpcio-tools and grpcurl.

Usage: nats_client.py CONNECTION_JSON MODEL
"""

import asyncio
import importlib
import json
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from types import ModuleType

import nats

PROTO = Path(__file__).resolve().parents[1] / "proto"
DEVELOPER = "example"


def compile_protos() -> tuple[ModuleType, ModuleType]:
    with tempfile.TemporaryDirectory() as folder:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", f"--python_out={folder}"]
        subprocess.run([*protoc, *PROTO.rglob("*.proto")], check=True)
        sys.path.insert(0, folder)
        spec = importlib.import_module("tiltyard.events.v1.spec_pb2")
        return spec, importlib.import_module("tiltyard.status.v1.status_pb2")


def tear_down(connection: dict[str, str], submission_id: str) -> None:
    options = ["-plaintext", "-H", f"authorization: Bearer {connection['token']}"]
    options += ["-d", json.dumps({"submission_id": submission_id})]
    address = connection["grpc"].removeprefix("http://")
    method = "tiltyard.admin.v1.AdminService/Teardown"
    subprocess.run(["grpcurl", *options, address, method], check=True, stdout=subprocess.DEVNULL)


async def main(connection: dict[str, str], model: str) -> None:
    spec, status = compile_protos()
    client = await nats.connect(
        connection["nats"], user=connection["nats_user"], password=connection["nats_password"]
    )
    # Receipts and updates are not kept, so subscribe before publishing.
    receipts = await client.subscribe(f"tiltyard.receipt.{DEVELOPER}")
    updates = await client.subscribe("tiltyard.status.>")

    request = spec.SubmissionRequest(request_id=uuid.uuid4().hex, spec=spec.Spec(model_repo=model))
    await client.request(f"tiltyard.submit.{DEVELOPER}", request.SerializeToString(), timeout=10)
    async for message in receipts.messages:
        receipt = status.Receipt.FromString(message.data)
        if receipt.request_id == request.request_id:
            break
    if receipt.problems:
        sys.exit("\n".join(f"{problem.field}: {problem.message}" for problem in receipt.problems))
    print("accepted as", receipt.submission_id)

    async for message in updates.messages:
        update = status.StatusUpdate.FromString(message.data)
        if update.submission_id != receipt.submission_id:
            continue
        print(status.Status.Name(update.status), update.record.failure.message)
        if update.status in (status.STATUS_DEPLOYED, status.STATUS_FAILED):
            tear_down(connection, update.submission_id)
        if update.status == status.STATUS_TORNDOWN:
            break
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]))
