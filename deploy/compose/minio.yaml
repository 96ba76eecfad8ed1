# Added to compose.yaml by scripts/move-store.sh: the MinIO of version 0.1, on the volume that it wrote.
services:
  minio:
    image: ${SANDBOXD_S3_IMAGE:-pgsty/minio:RELEASE.2026-08-04T00-00-00Z}
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: sandboxd
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?set it to the one that version 0.1 used}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes:
      - s3:/data
    healthcheck:
      # Some images have only curl, and some only mc.
      test: curl --fail --silent --noproxy '*' http://127.0.0.1:9000/minio/health/cluster || mc ready local
      interval: 2s
      timeout: 10s
      retries: 5
      start_period: 2m

  daemon:
    environment:
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD}
      no_proxy: s3,minio,127.0.0.1

volumes:
  s3:
