"""Which texts the default English model is given."""

import pytest

from jaxtask.features.text import is_english

ENGLISH = [
    "I lost my card",
    "Flights from Los Angeles to Las Vegas",
    "José paid £5 at the café",
    "love it 😍🎉 @de_la_soul https://t.co/de/la",
    "refund pending",
    "how do cells die",
    "",
]


@pytest.mark.parametrize(
    "text",
    [
        "我的 iPhone 丢了",
        "カードをなくしました",
        "Я потерял карту",
        "فقدت بطاقتي",
        "मेरा कार्ड खो गया",
        "Je ne trouve pas ma carte",
        "Ich habe meine Karte verloren",
        "No encuentro mi tarjeta",
        "Kartu saya hilang",
    ],
)
def test_another_language_counts_from_a_fifth_of_the_texts(text):
    assert not is_english([text]) and not is_english([*ENGLISH, text, text, text] * 1000)
    assert is_english([*ENGLISH * 3, text])


def test_names_signs_and_links_leave_english_as_it_is():
    assert is_english(ENGLISH) and is_english([""])
