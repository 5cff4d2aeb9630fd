FROM python:3.11-slim
COPY constraints.txt /tmp/
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt 'mlflow[auth]' boto3 psycopg2-binary
COPY team-server/auth.ini /etc/mlflow/
RUN useradd --create-home mlflow
USER mlflow
WORKDIR /home/mlflow
