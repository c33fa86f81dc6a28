"""An app that keeps nothing has no obstacle and no finding, in any kind of worker."""

import pytest

from ruby.helpers import RAILS_7
from support import runtimes
from support.steps import promote

SINATRA = """
require "sinatra/base"
run Sinatra.new { set :sessions, true; get("/") { erb "<%= session[:answer] = 42 %>" } }
"""
RAILS = """
%w[logger rails action_controller/railtie active_record/railtie active_job/railtie
   action_cable/engine].each { require _1 }
class Shop < Rails::Application
  config.root = Dir.pwd
  config.eager_load = false
  config.secret_key_base = "x" * 64
  config.hosts.clear
end
Shop.initialize!
class AnswersController < ActionController::Base
  def show
    answer = Rails.cache.fetch("answer") { 42 }
    render inline: ActiveRecord::Base.connection.select_value("SELECT #{answer}").to_s
  end
end
Shop.routes.draw { root "answers#show" }
run Shop
"""


@pytest.mark.parametrize("model", [{}, {"threads": 3}, {"fibers": 3}], ids=str)
@pytest.mark.parametrize(
    ("runtime", "rackup"),
    [(runtimes.RUBY, SINATRA), (RAILS_7.with_libraries("async2"), RAILS)],
    ids=["sinatra", "rails"],
)
def test_a_clean_app_is_reforked_and_its_first_mold_leaves(serve, postgres, runtime, rackup, model):
    env = {"RAILS_ENV": "production", "DATABASE_URL": postgres.url}
    config = {"workers": 1, "env": env, "refork": {"probation": "0s"}, **model}
    server = serve("config.ru", config, runtime=runtime, files={"config.ru": rackup})
    first_mold = server.status()["mold"]["pid"]
    for _ in range(2):
        assert server.get().text == "42"
        assert promote(server)["findings"] == []
    server.wait_for_event("mold_exit", pid=first_mold)
    assert server.events("app") == []
