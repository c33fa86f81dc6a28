import random

from catalog.models import Category, Product, Review
from django.core.management import BaseCommand, call_command

WORDS = ["archive", "order", "report", "garden", "market", "river", "winter", "kitchen", "letter"]


class Command(BaseCommand):
    help = "Makes the tables, and 500 products with their reviews."

    def handle(self, **options):
        call_command("migrate", run_syncdb=True)
        dice = random.Random(1)

        def words(count):
            return " ".join(dice.choices(WORDS, k=count)).capitalize()

        categories = Category.objects.bulk_create(Category(name=word) for word in WORDS)
        products = Product.objects.bulk_create(
            Product(
                category=dice.choice(categories),
                name=words(3),
                description="\n\n".join(words(50) for _ in range(3)),
                price=dice.randrange(5, 2000),
                kilograms=dice.uniform(0.1, 30),
            )
            for _ in range(500)
        )
        Review.objects.bulk_create(
            Review(product=dice.choice(products), stars=dice.randint(1, 5), text=words(40))
            for _ in range(3000)
        )
