"""Runs in the site's `manage.py shell`, and makes the same users, pages and files every time."""

import random

from django.apps import apps
from django.contrib.auth.hashers import make_password
from django.core.files.base import ContentFile
from django.db import transaction

WORDS = (
    "archive autumn bakery bread city coffee community festival garden guide harvest history "
    "journal kitchen library market museum opening recipe river season summer travel winter"
)


def phrase(length: int) -> str:
    return " ".join(random.choices(WORDS.split(), k=length)).capitalize()


def seed(pages: int, users: int, password: str) -> None:
    random.seed(1)
    user, page, document = map(
        apps.get_model, ("auth.User", "home.HomePage", "wagtaildocs.Document")
    )
    hashed = make_password(password)
    with transaction.atomic():
        editors = [
            user.objects.create(username=f"user{n}", password=hashed, is_superuser=True)
            for n in range(users)
        ]
        section = page.objects.get().add_child(instance=page(title="Section", slug="section"))
        for n in range(pages):
            child = page(title=phrase(4), slug=f"page-{n}", search_description=phrase(20))
            section.add_child(instance=child)
            editor = random.choice(editors)
            child.save_revision(user=editor, log_action=True).publish(user=editor)
        for n in range(pages // 5):
            file = ContentFile(phrase(2000).encode(), f"notes-{n}.txt")
            document.objects.create(title=phrase(3), file=file)
