"""Migrate the database, add some data and serve the shop: python -m examples.django_shop [PORT]"""

import os
import sys

import django
from django.contrib.auth.hashers import make_password
from django.core.management import call_command
from django.db import transaction


@transaction.atomic
def add_demo_data() -> None:
    """Each user's password is their name."""
    from examples.django_shop.models import Company, Order, User

    if Company.objects.exists():
        return
    Company.objects.bulk_create([Company(name="acme", daily_cap=10_000), Company(name="globex", daily_cap=100)])
    for name, company, is_manager in ("ann", "acme", False), ("bob", "acme", True), ("cy", "globex", True):
        User.objects.create(name=name, company_id=company, is_manager=is_manager, password=make_password(name))
    Order.objects.bulk_create([Order(company_id="acme", cents=4900), Order(company_id="globex", cents=1500)])


def serve(port: str) -> None:
    from examples.django_shop.assistant import agent

    with agent.worker():
        call_command("runserver", port, use_reloader=False)


os.environ["DJANGO_SETTINGS_MODULE"] = "examples.django_shop.settings"
django.setup()
call_command("migrate", verbosity=0)
add_demo_data()
serve(sys.argv[1] if sys.argv[1:] else "8000")
