"""Figures printed in the supplement of Tran, Nguyen and Hassner (ICCV 2019), under the data's own names."""


def _figures(text):
    return {name: float(value) for name, value in (entry.split("=") for entry in text.split())}


# Table 3
CELEBA_HARDNESS = _figures("""
    Bald=0.107 Mustache=0.173 Gray_Hair=0.174 Pale_Skin=0.177 Double_Chin=0.189 Wearing_Hat=0.194
    Blurry=0.201 Sideburns=0.217 Chubby=0.220 Goatee=0.235 Eyeglasses=0.241 Rosy_Cheeks=0.242
    Wearing_Necktie=0.261 Receding_Hairline=0.278 5_o_Clock_Shadow=0.349 Narrow_Eyes=0.357
    Wearing_Necklace=0.373 Bushy_Eyebrows=0.409 Blond_Hair=0.419 Bangs=0.425 No_Beard=0.448
    Wearing_Earrings=0.485 Bags_Under_Eyes=0.507 Brown_Hair=0.508 Straight_Hair=0.512 Young=0.535
    Big_Nose=0.545 Black_Hair=0.550 Big_Lips=0.552 Arched_Eyebrows=0.580 Pointy_Nose=0.591
    Oval_Face=0.597 Wavy_Hair=0.627 Heavy_Makeup=0.667 Male=0.679 High_Cheekbones=0.689
    Wearing_Lipstick=0.692 Smiling=0.693 Mouth_Slightly_Open=0.693 Attractive=0.693
""")

# Table 4
AWA2_HARDNESS = _figures("""
    flys=0.057 red=0.089 skimmer=0.112 desert=0.125 plankton=0.140 insects=0.170 tunnels=0.181
    hands=0.200 tusks=0.205 strainteeth=0.229 cave=0.243 blue=0.251 stripes=0.263 scavenger=0.270
    hops=0.284 oldworld=0.294 orange=0.303 yellow=0.315 quadrapedal=0.324 flippers=0.345 ground=0.381
    ocean=0.391 coastal=0.392 arctic=0.408 walks=0.429 swims=0.433 water=0.433 weak=0.439 longneck=0.444
    bipedal=0.444 tree=0.450 chewteeth=0.454 hibernate=0.477 nocturnal=0.487 fast=0.501 furry=0.507
    stalker=0.511 newworld=0.514 tail=0.515 horns=0.518 hairless=0.524 jungle=0.526 buckteeth=0.527
    spots=0.562 active=0.570 mountains=0.580 strong=0.582 bush=0.585 pads=0.593 fish=0.599 big=0.601
    timid=0.617 hunter=0.624 small=0.630 brown=0.643 longleg=0.644 hooves=0.645 agility=0.646
    nestspot=0.648 smart=0.648 group=0.649 meat=0.651 patches=0.656 fierce=0.661 forest=0.667
    claws=0.667 black=0.669 muscle=0.672 meatteeth=0.674 slow=0.675 fields=0.678 vegetation=0.679
    domestic=0.682 grazer=0.686 gray=0.690 paws=0.691 plains=0.692 solitary=0.692 toughskin=0.692
    bulbous=0.693 white=0.693 forager=0.693 inactive=0.693 smelly=0.693 lean=0.693
""")

# Table 5: the entries whose names were legible beyond doubt in our copy
CUB_HARDNESS = _figures("""
    has_shape::owl-like=0.025 has_bill_shape::specialized=0.108 has_tail_shape::forked_tail=0.189
    has_shape::duck-like=0.231 has_bill_shape::cone=0.590 has_tail_shape::notched_tail=0.666
    has_shape::perching-like=0.693
""")

# Table 2, row 9
IDENTITY_ENTROPY = _figures("""
    Male=0.017 Bald=0.026 Gray_Hair=0.052 Mustache=0.062 Double_Chin=0.083 Chubby=0.087 Sideburns=0.088
    Goatee=0.089 Young=0.095 Wearing_Hat=0.107 Eyeglasses=0.109 Pale_Skin=0.122 Wearing_Necktie=0.131
    Blurry=0.139 No_Beard=0.141 Receding_Hairline=0.141 5_o_Clock_Shadow=0.145 Rosy_Cheeks=0.152
    Blond_Hair=0.160 Big_Lips=0.161 Bushy_Eyebrows=0.192 Wearing_Lipstick=0.202 Big_Nose=0.232
    Bangs=0.236 Narrow_Eyes=0.252 Wearing_Necklace=0.252 Heavy_Makeup=0.270 Black_Hair=0.286
    Wearing_Earrings=0.291 Arched_Eyebrows=0.306 Brown_Hair=0.315 Bags_Under_Eyes=0.324 Oval_Face=0.339
    Straight_Hair=0.339 Pointy_Nose=0.341 Attractive=0.361 Wavy_Hair=0.381 High_Cheekbones=0.476
    Smiling=0.521 Mouth_Slightly_Open=0.551
""")

# Table 2, row 10
DEDICATED_ACCURACY = _figures("""
    Male=0.985 Bald=0.990 Gray_Hair=0.980 Mustache=0.968 Double_Chin=0.959 Chubby=0.951 Sideburns=0.976
    Goatee=0.974 Young=0.879 Wearing_Hat=0.991 Eyeglasses=0.997 Pale_Skin=0.970 Wearing_Necktie=0.963
    Blurry=0.963 No_Beard=0.961 Receding_Hairline=0.936 5_o_Clock_Shadow=0.942 Rosy_Cheeks=0.950
    Blond_Hair=0.961 Big_Lips=0.715 Bushy_Eyebrows=0.927 Wearing_Lipstick=0.935 Big_Nose=0.828
    Bangs=0.961 Narrow_Eyes=0.875 Wearing_Necklace=0.859 Heavy_Makeup=0.916 Black_Hair=0.901
    Wearing_Earrings=0.896 Arched_Eyebrows=0.834 Brown_Hair=0.886 Bags_Under_Eyes=0.834 Oval_Face=0.752
    Straight_Hair=0.836 Pointy_Nose=0.769 Attractive=0.823 Wavy_Hair=0.842 High_Cheekbones=0.878
    Smiling=0.933 Mouth_Slightly_Open=0.943
""")

# Table 2, row 11
FROM_IDENTITY_ACCURACY = _figures("""
    Male=0.992 Bald=0.991 Gray_Hair=0.981 Mustache=0.968 Double_Chin=0.963 Chubby=0.957 Sideburns=0.976
    Goatee=0.973 Young=0.899 Wearing_Hat=0.988 Eyeglasses=0.996 Pale_Skin=0.958 Wearing_Necktie=0.941
    Blurry=0.956 No_Beard=0.958 Receding_Hairline=0.933 5_o_Clock_Shadow=0.937 Rosy_Cheeks=0.939
    Blond_Hair=0.949 Big_Lips=0.710 Bushy_Eyebrows=0.919 Wearing_Lipstick=0.940 Big_Nose=0.845
    Bangs=0.950 Narrow_Eyes=0.863 Wearing_Necklace=0.865 Heavy_Makeup=0.897 Black_Hair=0.869
    Wearing_Earrings=0.853 Arched_Eyebrows=0.822 Brown_Hair=0.854 Bags_Under_Eyes=0.838 Oval_Face=0.733
    Straight_Hair=0.812 Pointy_Nose=0.769 Attractive=0.820 Wavy_Hair=0.800 High_Cheekbones=0.859
    Smiling=0.909 Mouth_Slightly_Open=0.901
""")

# Table 1: the two attributes that we take each task to merge, its hardness, and its dedicated accuracy
MERGED = {
    "Straight_Hair,Wavy_Hair": (1.040, 0.713),
    "Black_Hair,Blond_Hair": (0.925, 0.859),
    "Arched_Eyebrows,Bushy_Eyebrows": (0.867, 0.797),
    "Bangs,Receding_Hairline": (0.690, 0.900),
    "Gray_Hair,Blond_Hair": (0.575, 0.943),
    "Goatee,!No_Beard": (0.557, 0.937),
}
