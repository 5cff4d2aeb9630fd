# For Kubernetes and Apptainer. From the repository's root:
#   docker build -f infra/Dockerfile -t terratrain .
# torch's wheels bring CUDA and NCCL; this base makes the runtime hand over the GPUs.
FROM nvidia/cuda:13.0.1-base-ubuntu24.04

# gcc and the headers are for torch.compile, and wget for KubeRay's probes.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ git python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/terratrain
# KubeRay starts Ray in a login shell, which sets PATH anew.
RUN echo 'PATH=/opt/terratrain/bin:$PATH' > /etc/profile.d/terratrain.sh
ENV PATH=/opt/terratrain/bin:$PATH \
    MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    RAY_worker_niceness=0

COPY . /source
# ray[default] has the job server, which KubeRay submits to.
RUN pip install --no-cache-dir --constraint /source/infra/constraints.txt '/source[s3]' 'ray[default]'

USER 1000
ENV HOME=/home/ubuntu
WORKDIR /home/ubuntu
# Unless its HOME holds this file, Ray's head asks the cloud's metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml
