# The image of the chart's server, and by default the root of its sandboxes. From the top of a clone:
#   docker build -f deploy/server.Dockerfile -t registry.example/runmoat-server:0.2.0 python
FROM python:3.12-slim
COPY . /tmp/source
RUN pip install --no-cache-dir '/tmp/source[serve]' ipython matplotlib numpy pandas && rm -r /tmp/source
