amazon:
  service: S3
  endpoint: <%= ENV.fetch("S3_URL") %>
  force_path_style: true
  access_key_id: blog
  secret_access_key: not-a-secret
  region: us-east-1
  bucket: blog
