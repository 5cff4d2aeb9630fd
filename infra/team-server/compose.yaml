# A team's MLflow server, on PostgreSQL and S3, with authentication. See docs/team-server.md.
# It has no default secrets, and listens on loopback until LISTEN says otherwise.
name: terratrain

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in .env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-image: &image
  context: ..
  dockerfile: team-server/Dockerfile

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: mlflow
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 60

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for keys, so the rest stays on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *s3-keys
    ports: ["${LISTEN:-127.0.0.1}:8333:8333"]
    volumes: [s3:/data]

  buckets:
    build: *image
    restart: on-failure
    depends_on: [s3]
    environment: *s3-client
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.resource("s3")
        for name in {"mlflow", "terratrain"} - {bucket.name for bucket in s3.buckets.all()}:
            s3.create_bucket(Bucket=name)

  mlflow:
    build: *image
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      buckets: {condition: service_completed_successfully}
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --backend-store-uri=postgresql+psycopg2:///mlflow
      - --artifacts-destination=s3://mlflow
      - --host=0.0.0.0
      - --port=5000
      - --workers=4
    environment:
      <<: *s3-client
      PGHOST: postgres
      PGUSER: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow/auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${ADMIN_PASSWORD:?set it in .env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${SESSION_KEY:?set it in .env}
      MLFLOW_SERVER_ALLOWED_HOSTS: ${SERVER_NAME:-localhost},${SERVER_NAME:-localhost}:*,localhost:*,127.0.0.1:*
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: http://${SERVER_NAME:-localhost}:5000,https://${SERVER_NAME:-localhost}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
    ports: ["${LISTEN:-127.0.0.1}:5000:5000"]

volumes:
  postgres:
  s3:
