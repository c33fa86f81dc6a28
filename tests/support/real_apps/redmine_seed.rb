# frozen_string_literal: true

# Usage: rails runner redmine_seed.rb ISSUES USERS PASSWORD
# Fills a new Redmine with the same projects, issues, discussions and wiki pages every time.

WORDS = %w[account archive billing browser cache checkout customer dashboard deploy email export filter
           import index invoice layout login migration mobile order payment permission report search
           session slow timeout translation upgrade upload fails after when with the for missing].freeze

def sentence = Array.new(rand(5..12)) { WORDS.sample }.join(" ").capitalize
def paragraph = Array.new(rand(2..5)) { "#{sentence}." }.join(" ")

def text
  extras = ["See ##{rand(1..20)} and [[Page_#{rand(10)}]].", "* #{sentence}\n* *#{sentence}*",
            "```ruby\nOrder.where(state: :#{WORDS.sample}).each { |order| order.retry!(#{rand(9)}) }\n```"]
  [paragraph, *extras.sample(rand(0..2)), paragraph].join("\n\n")
end

def create_project(number, users)
  project = Project.create!(name: "Project #{number}", identifier: "project-#{number}", description: text,
                            is_public: true, trackers: Tracker.all)
  users.each { |user| Member.create!(project:, user:, roles: [Role.givable.first]) }
  3.times { |n| project.versions.create!(name: "1.#{n}", effective_date: Date.today + (30 * n)) }
  5.times { News.create!(project:, author: users.sample, title: sentence[0, 60], description: text) }
  create_wiki(project.reload.wiki, users)
  project
end

def create_wiki(wiki, users)
  10.times do |n|
    content = WikiContent.new(text: Array.new(4) { "## #{sentence}\n\n#{text}" }.join("\n\n"))
    content.author = users.sample
    WikiPage.new(wiki:, title: "Page_#{n}").save_with_content(content) or raise "no wiki page"
  end
end

def create_issue(project, users)
  start_date = Date.today - rand(60)
  Issue.create!(project:, start_date:, due_date: start_date + rand(40), subject: sentence, description: text,
                tracker: project.trackers.sample, author: users.sample, assigned_to: users.sample,
                priority: IssuePriority.all.sample, fixed_version: project.versions.sample)
end

def discuss(issue, users)
  rand(0..6).times { Journal.create!(journalized: issue, user: users.sample, notes: text) }
  TimeEntry.create!(issue:, user: users.sample, hours: rand(1..8), spent_on: Date.today - rand(30),
                    activity: TimeEntryActivity.first)
  issue.update_columns(status_id: IssueStatus.ids.sample, done_ratio: 10 * rand(10))
end

srand(1)
issues, people, password = ARGV
Redmine::DefaultData::Loader.load("en")
Setting.login_required = "0"
Setting.rest_api_enabled = "1"
Setting.text_formatting = "common_mark"
Setting.notified_events = []

ActiveRecord::Base.transaction do
  users = Array.new(people.to_i) do |n|
    User.create!(login: "user#{n}", firstname: WORDS[n].capitalize, lastname: "Tester", password:,
                 mail: "user#{n}@example.com")
  end
  projects = Array.new((issues.to_i / 100.0).ceil) { |n| create_project(n, users) }
  issues.to_i.times { |n| discuss(create_issue(projects[n % projects.size], users), users) }
end
