# One image for replicas and workers. From the repository's root:
#   docker build --file deploy/Dockerfile --tag toolrail .
FROM python:3.13-slim

ARG EXTRAS=service,postgres,redis,temporal,openai,anthropic
COPY pyproject.toml README.md LICENSE /toolrail/
COPY src /toolrail/src
RUN pip install --no-cache-dir "/toolrail[$EXTRAS]" && useradd --create-home toolrail

# Your own tools, and whatever they import, go here.
WORKDIR /app
COPY deploy/desk.py .

USER toolrail
ENTRYPOINT ["toolrail"]
