"""A fake KFP server, with the routes and fields of the published v2beta1 API."""

import json
import socket
import threading
import uuid
from collections import defaultdict

import pytest
import uvicorn
import yaml
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, UploadFile
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

from pixelrail.schema.config.loader import load_config

ID_FIELDS = {
    "pipelines": "pipeline_id",
    "pipeline_versions": "pipeline_version_id",
    "experiments": "experiment_id",
    "runs": "run_id",
    "recurringRuns": "recurring_run_id",
}


class FakeKfpServer:
    def __init__(self):
        self.url = ""
        self.token = None
        self.records = defaultdict(list)
        self.run_states = [{"state": "SUCCEEDED"}]  # of each get_run call; or an HTTP status

    def add_record(self, kind, record):
        record = record | {ID_FIELDS[kind]: str(uuid.uuid4())}
        self.records[kind].append(record)
        return record

    def find_records(self, kind, filter="{}", **scope):
        predicates = json.loads(filter).get("predicates", [])
        assert all(predicate["operation"] in (1, "EQUALS") for predicate in predicates)
        conditions = scope | {
            predicate["key"]: predicate["stringValue"] for predicate in predicates
        }
        matches = [
            record
            for record in self.records[kind]
            if all((record.get(key) or "") == value for key, value in conditions.items())
        ]
        return {kind: matches} if matches else {}  # the server omits an empty list

    def add_version(self, file, name, pipeline_id):
        if self.find_records("pipeline_versions", display_name=name, pipeline_id=pipeline_id):
            raise HTTPException(409, "name already exists")
        spec, _platform = yaml.safe_load_all(file.file)
        json_format.ParseDict(spec, pipeline_spec_pb2.PipelineSpec())
        record = {"display_name": name, "pipeline_id": pipeline_id, "pipeline_spec": spec}
        return self.add_record("pipeline_versions", record)

    def get_spec(self, run):
        matches = self.find_records("pipeline_versions", **run["pipeline_version_reference"])
        return matches["pipeline_versions"][0]["pipeline_spec"]

    def add_run(self, kind, run):
        parameter_names = self.get_spec(run)["root"]["inputDefinitions"]["parameters"]
        assert set(run["runtime_config"]["parameters"]) <= set(parameter_names)
        assert self.find_records("experiments", experiment_id=run["experiment_id"])
        return self.add_record(kind, run)


def build_routes(server):
    def authorize(request: Request):
        if server.token and request.headers.get("authorization") != f"Bearer {server.token}":
            raise HTTPException(401, "Unauthenticated")

    api = APIRouter(dependencies=[Depends(authorize)])

    @api.get("/pipelines")
    def list_pipelines(filter: str, namespace: str = ""):
        return server.find_records("pipelines", filter, namespace=namespace)

    @api.post("/pipelines/upload")
    def upload_pipeline(uploadfile: UploadFile, name: str, namespace: str = ""):
        if server.find_records("pipelines", display_name=name, namespace=namespace):
            raise HTTPException(409, "name already exists")
        pipeline = server.add_record("pipelines", {"display_name": name, "namespace": namespace})
        server.add_version(uploadfile, name, pipeline["pipeline_id"])
        return pipeline

    @api.get("/pipelines/{pipeline_id}/versions")
    def list_versions(pipeline_id: str, filter: str):
        return server.find_records("pipeline_versions", filter, pipeline_id=pipeline_id)

    @api.post("/pipelines/upload_version")
    def upload_version(uploadfile: UploadFile, name: str, pipelineid: str):
        return server.add_version(uploadfile, name, pipelineid)

    @api.get("/experiments")
    def list_experiments(filter: str, namespace: str = ""):
        return server.find_records("experiments", filter, namespace=namespace)

    @api.post("/experiments")
    def create_experiment(experiment: dict):
        return server.add_record("experiments", experiment)

    @api.post("/runs")
    def create_run(run: dict):
        return server.add_run("runs", run)

    @api.get("/runs/{run_id}")
    def get_run(run_id: str):
        if isinstance(state := server.run_states.pop(0), int):
            raise HTTPException(state)
        return server.find_records("runs", run_id=run_id)["runs"][0] | state

    @api.get("/recurringruns")
    def list_schedules(experiment_id: str, filter: str):
        return server.find_records("recurringRuns", filter, experiment_id=experiment_id)

    @api.post("/recurringruns")
    def create_schedule(schedule: dict):
        return server.add_run("recurringRuns", schedule | {"status": f"{schedule['mode']}D"})

    @api.post("/recurringruns/{schedule_id}:disable")
    def disable_schedule(schedule_id: str):
        (schedule,) = server.find_records("recurringRuns", recurring_run_id=schedule_id)[
            "recurringRuns"
        ]
        schedule["status"] = "DISABLED"
        return {}

    return api


@pytest.fixture
def kfp_server():
    server, app = FakeKfpServer(), FastAPI()
    app.get("/apis/v2beta1/healthz")(lambda: {"multi_user": False})
    app.include_router(build_routes(server), prefix="/apis/v2beta1")
    runner = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=runner.run, args=([listener],))
        thread.start()
        yield server
        runner.should_exit = True
        thread.join()


@pytest.fixture
def compile_yaml(tmp_path):
    """Compile a config's YAML for a nonexistent dataset, and return the file."""
    from pixelrail.kubeflow.compiler import compile_pipeline

    def compile_settings(settings="", data="{path: /mnt/pixelrail/images}", target="kfp"):
        (tmp_path / "config.yaml").write_text(f"data: {data}\n{settings}")
        file = tmp_path / "pipeline.yaml"
        config = load_config(tmp_path / "config.yaml")
        compile_pipeline(config, "registry.test/pixelrail:1", file, target)
        return file

    return compile_settings
