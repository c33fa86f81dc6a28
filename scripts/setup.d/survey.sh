# The apps of the benchmark's survey, each in a virtualenv of its own. uv installs them in a fraction of pip's time.

# survey_app NAME REQUIREMENT...
survey_app() {
  local uv=("$CACHE/venv-uv/bin/uv" --quiet --no-config)
  "${uv[@]}" venv --clear --python "$CACHE/python-3.13/bin/python" "$CACHE/survey/$1"
  "${uv[@]}" pip install --compile-bytecode --python "$CACHE/survey/$1/bin/python" "${@:2}"
}

tdiary() {
  local gems
  update_release trixie
  mapfile -t gems < <(gems_for tdiary)
  debian_13_ruby "$CACHE/survey/tdiary" tdiary-core tdiary-theme "${gems[@]}"
}

once venv-uv/bin/python python_environment venv-uv python3 uv
once survey/tdiary/ruby tdiary
while read -ra app; do
  once "survey/${app[0]}/bin/python" survey_app "${app[@]}"
done <<'APPS'
ihatemoney ihatemoney==7.2.1 psycopg2-binary
isso isso==0.14.0
kinto kinto[postgresql]==26.5.0
mcp mcp==2.3.0
mlflow mlflow==3.18.0 psycopg2-binary
optuna optuna-dashboard==0.21.0 psycopg2-binary
prefect prefect[redis]==3.9.1
radicale radicale==3.9.0
APPS
