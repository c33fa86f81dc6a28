# The server for PyMongo's tests.
once mongodb-6 conda_forge mongodb-6 'mongodb 6.*'

# The APM agents and what they need beyond the virtualenv. Each has a folder, so that no other test meets them.
for agent in newrelic==14.1.0 elastic-apm==6.26.3 datadog==0.56.0 ddtrace==4.16.1 \
  ddtrace-internal==0.1.0 bytecode==0.19.3 envier==0.6.1 ecs-logging==2.3.0 wrapt==2.5.2; do
  once "pylib/apm-${agent%==*}" python_library "apm-${agent%==*}" "$agent"
done
