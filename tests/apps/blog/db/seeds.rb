# frozen_string_literal: true

WORDS = %w[archive order report garden market river winter kitchen letter harbour quiet yellow walk].freeze
dice = Random.new(1)
sentence = ->(length) { Array.new(length) { WORDS.sample(random: dice) }.join(" ").capitalize }
text = ->(paragraphs) { Array.new(paragraphs) { "#{sentence.call(50)}." }.join("\n\n") }

Author.insert_all(Array.new(20) { |n| { name: "Author #{n}", bio: text.call(1) } })
Post.insert_all(
  Array.new(500) { |n| { author_id: (n % 20) + 1, title: sentence.call(4), body: text.call(5) } }
)
Comment.insert_all(
  Array.new(3000) { |n| { post_id: dice.rand(1..500), name: "Reader #{n % 70}", body: text.call(1) } }
)
